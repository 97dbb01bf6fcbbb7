// A call that this library lacks reaches NVIDIA's own, which then starts up against the driver. The
// driver is this library too, and the stack at that moment tells what was called, and by whom.

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "stubs.h"

namespace dryfit::vgpu {
namespace {

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool is_nvidias(std::string_view file) {
  constexpr std::array kLibraries = {"libcudart",   "libcublas", "libcudnn",  "libcufft",
                                     "libcufile",   "libcupti",  "libcurand", "libcusolver",
                                     "libcusparse", "libnccl"};
  return std::ranges::any_of(kLibraries, [&](const char* name) { return file.starts_with(name); });
}

int missing_driver_call() { return not_emulated("a driver call that was looked up by name"); }

// NVIDIA's Python bindings of the driver keep to its documented calls, unlike its runtime.
bool is_python_binding(const void* code) {
  Dl_info caller{};
  if (dladdr(code, &caller) == 0) return false;
  const std::string_view file = file_name(caller.dli_fname);
  return file.starts_with("driver.cpython") || file.starts_with("cydriver.cpython");
}

int name_the_caller() {
  std::array<void*, 48> frames{};
  const int depth = backtrace(frames.data(), frames.size());
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&name_the_caller), &own);
  const char* first_file = nullptr;
  const char* call = nullptr;
  for (int i = 0; i < depth; ++i) {
    Dl_info frame{};
    if (dladdr(frames[i], &frame) == 0 || frame.dli_fbase == own.dli_fbase) continue;
    const std::string_view file = file_name(frame.dli_fname);
    if (file.starts_with("libnvrtc") || file.starts_with("libnvJitLink")) {
      return kNotSupported;  // they only look, and compile without a driver
    }
    if (first_file == nullptr) first_file = frame.dli_fname;
    if (is_nvidias(file) && frame.dli_sname != nullptr) call = frame.dli_sname;
  }
  if (first_file == nullptr) return not_emulated("cuGetProcAddress");
  if (is_nvidias(file_name(first_file))) return not_emulated(call != nullptr ? call : first_file);
  note("static-runtime", first_file);
  return kNotSupported;
}

}  // namespace

void note(const char* kind, const char* subject) {
  const char* path = std::getenv("DRYFIT_VGPU_NOTES");
  const int file =
      path != nullptr ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
  if (file < 0) return;
  dprintf(file, "%s %s\n", kind, subject);
  close(file);
}

int not_emulated(const char* call) {
  note("not-emulated", call);
  return kNotSupported;
}

void* driver_call(const char* name) {
  static void* const kSelf = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* found = dlsym(kSelf, name);
  if (found == nullptr) found = dlsym(kSelf, (std::string(name) + "_v2").c_str());
  return found != nullptr ? found : reinterpret_cast<void*>(&missing_driver_call);
}

DRYFIT_EXPORT int cuGetProcAddress() { return name_the_caller(); }
DRYFIT_EXPORT int cuGetProcAddress_v2(const char* name, void** out, int, std::uint64_t,
                                      int* status) {
  if (!is_python_binding(__builtin_return_address(0))) return name_the_caller();
  *out = driver_call(name);
  return answer(status, 0);
}
DRYFIT_EXPORT int cuGetExportTable() { return name_the_caller(); }

}  // namespace dryfit::vgpu
