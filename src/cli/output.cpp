#include "cli/output.h"

#include <unistd.h>

#include "core/error.h"
#include "core/system.h"
#include "core/text.h"
#include "report/colour.h"

namespace dryfit::cli {

namespace fs = std::filesystem;

void check_page(const std::string& path) {
  check_writable(path, "--html");
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) ||
      to_lower(fs::path(path).extension().string()).starts_with(".htm"))
    return;
  constexpr std::string_view kStart = "<!doctype html>";
  if (!kStart.starts_with(read_start(path, kStart.size()).value_or("").substr(0, kStart.size())))
    throw Error("--html would replace {}, which is no page. Give a name that ends in .html.",
                printable(path));
}

void print_text(const std::string& report) {
  const bool in_colour = isatty(STDOUT_FILENO) != 0 && environment_variable("NO_COLOR").empty() &&
                         environment_variable("TERM") != "dumb";
  fmt::print("{}", in_colour ? coloured(report) : report);
}

}  // namespace dryfit::cli
