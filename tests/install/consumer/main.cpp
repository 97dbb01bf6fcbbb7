#include <dryfit.h>

#include <stdexcept>

int main() {
  const std::vector<std::string> job = {"--model", "gpt2", "--gpu", "8GB"};
  const dryfit::Advice advice = dryfit::fit(job);
  if (dryfit::plan(job).fits != false || dryfit::plan(advice.fixes.at(0)).fits != true) return 1;
  try {
    dryfit::plan({"--gpu", "no such card"});
  } catch (const std::runtime_error&) {
    return 0;
  }
  return 1;
}
