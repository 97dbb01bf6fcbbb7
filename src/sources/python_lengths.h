#pragma once

// The lengths of a script's texts, where its trainer's config does not simply state them.

#include "sources/python_keys.h"

namespace dryfit {

// What the tokenizer cuts to before `start`. tokenizer.max_length is the longest, and
// tokenizer.second.max_length that of a text which may be joined to another.
void add_tokenizer_lengths(PythonKeys& keys, const script::Execution& execution,
                           const script::Step& start);

// Where the completion gets what an unknown prompt leaves of a known length.
void add_shared_length(PythonKeys& keys, const script::Object& config);

}  // namespace dryfit
