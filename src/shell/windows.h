#pragma once

// PowerShell and cmd, as far as launch scripts use them: continued lines, quotes, variables,
// PowerShell's arrays, and comments. Each is rewritten as bash, letter by letter, so that the
// letters keep their places in the script.
//
// Their branches and loops are not decided. The commands inside are taken to run, and a variable
// that is set inside becomes unknown.

#include "shell/letters.h"

namespace dryfit::shell {

// A script of any dialect. Only the user's own is `placed`.
Text as_bash(std::string_view script, const std::string& file, bool placed);

}  // namespace dryfit::shell
