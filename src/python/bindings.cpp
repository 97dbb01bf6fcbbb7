// dryfit._core: the public C++ interface, for python/dryfit/planning.py.

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/error.h"
#include "dryfit.h"
#include "store/recorder.h"

namespace {

template <auto kCommand>
std::pair<std::string, std::string> reports(const std::vector<std::string>& words) try {
  const nanobind::gil_scoped_release others_may_run;
  auto result = kCommand(words);
  return {std::move(result.json), std::move(result.text)};
} catch (const dryfit::Error& error) {
  throw nanobind::value_error(error.what());
}

}  // namespace

NB_MODULE(_core, core) {
  // A new model type is recorded by the Python that asks.
  const auto text_of = [](const char* module, const char* name) {
    const nanobind::object value = nanobind::module_::import_(module).attr(name);
    return value.is_none() ? std::string() : nanobind::cast<std::string>(value);
  };
  dryfit::store::set_host_python(
      text_of("sys", "executable"),
      std::filesystem::path(text_of("dryfit", "__file__")).parent_path().parent_path());
  core.def("plan", reports<dryfit::plan>);
  core.def("fit", reports<dryfit::fit>);
}
