find_package(GTest REQUIRED)
find_path(RAPIDCHECK_INCLUDE rapidcheck.h REQUIRED)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${unit_sources})
unite_by_folder(unit_tests)
# Optimising the tests themselves would triple the build for no gain.
target_compile_options(unit_tests PRIVATE -O0)
target_include_directories(unit_tests PRIVATE . ${RAPIDCHECK_INCLUDE})
target_link_libraries(unit_tests dryfit_core GTest::gmock GTest::gtest_main ${RAPIDCHECK_LIBRARY})
add_test(NAME unit COMMAND unit_tests)
set_tests_properties(unit PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")

# Small programs through which the Python tests reach the library.
file(GLOB tool_sources CONFIGURE_DEPENDS tools/*.cpp)
foreach(source IN LISTS tool_sources)
  get_filename_component(tool "${source}" NAME_WE)
  add_executable(${tool} "${source}")
  target_compile_options(${tool} PRIVATE -O0)
  target_link_libraries(${tool} dryfit_core)
endforeach()

# Without DRYFIT_FUZZ these are only compiled, so that they cannot go stale.
foreach(target log_fuzz program_fuzz snapshot_fuzz)
  if(DRYFIT_FUZZ)
    add_executable(${target} fuzz/${target}.cpp)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${target} OBJECT fuzz/${target}.cpp)
  endif()
  target_link_libraries(${target} PRIVATE dryfit_core)
endforeach()
