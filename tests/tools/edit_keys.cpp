// Reads lines of JSON, [text, path, value], and answers each with set_key's text or error.

#include <iostream>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "fit/text_edits.h"

int main() try {
  using Json = nlohmann::ordered_json;
  for (std::string line; std::getline(std::cin, line);) {
    const Json edit = Json::parse(line);
    try {
      std::cout << Json(dryfit::set_key(edit.at(0), edit.at(1).get<std::string>(), edit.at(2)));
    } catch (const dryfit::Error& error) {
      std::cout << Json({{"error", error.what()}});
    }
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
