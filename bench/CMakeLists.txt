find_package(benchmark REQUIRED)

add_executable(plan_bench plan_bench.cpp)
target_link_libraries(plan_bench dryfit_core benchmark::benchmark_main)
target_compile_definitions(plan_bench PRIVATE DRYFIT_PROGRAM="$<TARGET_FILE:dryfit>"
  DRYFIT_PROGRAMS="${PROJECT_SOURCE_DIR}/data/programs")
add_dependencies(plan_bench dryfit)
