#pragma once

// Runs a notebook's code cells in order, in one plain Python: run/notebook.py.
//
// Shell commands really run, behind the guard, since one may be the training. Installers, downloads
// and logins are skipped wherever they are called from, by stand-ins that come first on PATH.

#include "core/doubt.h"
#include "run/notebook_command.h"
#include "run/notes.h"
#include "run/process.h"

namespace dryfit {

// Makes `launch` run the notebook. Throws Error if the file is not one of Python.
void launch_notebook(const NotebookCommand& command, Launch& launch);

// What was left out of a notebook. Both are empty for a script.
std::vector<std::string> notebook_warnings(const Notes& notes);
std::vector<Doubt> notebook_doubts(const Notes& notes);

}  // namespace dryfit
