#pragma once

// What the words of a name give away, for keys and scripts that dryfit does not know.

#include "input/document.h"
#include "job/objective.h"

namespace dryfit {

// "Train-DPO.py" has train, dpo and py.
Names words_in(std::string_view name);

// What a word such as "dpo" stands for, to complete "asks for". Empty for any other word.
std::string_view other_training(std::string_view word);
// Of those words, the ones that name a method of TRL which is modelled.
std::optional<Method> method_named(std::string_view word);

// False, none or zero.
bool is_off(const Document::Key& key);

// Whether an unknown key looks like a size or a method, and not like a path, logging or a rate.
bool may_move_memory(std::string_view name, const Document::Key& key);

// use_peft, use_lora, lora_enable and their like.
bool is_lora_switch(std::string_view name);

bool names_a_config(std::string_view word);

// Whether the name of a script or a data set says that it is of images and text.
bool has_sign_of_images(std::string_view name);

}  // namespace dryfit
