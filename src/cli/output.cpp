#include "cli/output.h"

#include <unistd.h>

#include "core/error.h"
#include "core/system.h"
#include "core/text.h"
#include "report/colour.h"

namespace dryfit::cli {

namespace fs = std::filesystem;

void check_page(const std::string& path, bool force) {
  constexpr std::string_view kStart = "<!doctype html>";
  std::error_code ignored;
  const bool is_page = fs::is_regular_file(path, ignored) &&
                       read_start(path, kStart.size()).value_or("").starts_with(kStart);
  check_output(path, "--html", force || is_page);
}

void print_text(const std::string& report) {
  const bool in_colour = isatty(STDOUT_FILENO) != 0 && environment_variable("NO_COLOR").empty() &&
                         environment_variable("TERM") != "dumb";
  fmt::print("{}", in_colour ? coloured(report) : report);
}

}  // namespace dryfit::cli
