// For each line of its input, a config.json, prints what the program derives from it, or null.

#include <fmt/format.h>

#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "program/program.h"

using namespace dryfit;

int main(int /*argc*/, char** argv) try {
  std::ostringstream text;
  text << std::ifstream(argv[1]).rdbuf();
  const auto parsed = program::parse_program(text.str(), argv[1]);
  for (std::string line; std::getline(std::cin, line);) {
    try {
      fmt::print("{}\n", program::derive_config(*parsed, nlohmann::json::parse(line)).dump());
    } catch (const Error&) {
      fmt::print("null\n");
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
