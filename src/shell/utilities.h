#pragma once

// The small programs with which scripts work out their numbers and paths: echo, printf, cat, seq,
// expr, bc, tr, wc, awk's NF, dirname, basename, pwd, realpath and getopt. Each is known in its
// usual forms only.

#include <filesystem>

#include "shell/letters.h"

namespace dryfit::shell {

// What the program prints, if that can be known. `input` is absent where it is not known.
std::optional<Text> output_of(const std::string& program, Arguments words,
                              const std::optional<Text>& input,
                              const std::filesystem::path& folder);

// Without "..", or a "/" at its end.
std::filesystem::path plain_path(const std::filesystem::path& path);

}  // namespace dryfit::shell
