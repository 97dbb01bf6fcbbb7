#pragma once

// Turns a notebook's cell into Python, as IPython's inputtransformer2 does. Lines keep their
// numbers. What Python cannot say becomes a call of `_notebook`, which is run/ipython.py.

#include <string>
#include <string_view>

namespace dryfit {

std::string python_of_cell(std::string_view cell);

// A literal that Python reads as `text`.
std::string python_string(std::string_view text);

}  // namespace dryfit
