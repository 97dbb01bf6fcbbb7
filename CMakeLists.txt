cmake_minimum_required(VERSION 3.22)
project(dryfit VERSION 0.1.0 LANGUAGES CXX)

option(DRYFIT_TESTS "Build the tests and benchmarks" OFF)
option(DRYFIT_PYTHON "Build the Python package's module" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)

find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp REQUIRED)

include(cmake/embed.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/(cli|guard|python|vgpu)/[^/]+$")
add_library(dryfit_core STATIC ${library_sources})
set_target_properties(dryfit_core PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(dryfit_core PUBLIC include src)
target_compile_definitions(dryfit_core PUBLIC DRYFIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(dryfit_core PUBLIC fmt::fmt nlohmann_json::nlohmann_json PRIVATE Threads::Threads ${YAML_CPP_LIBRARIES} ${CMAKE_DL_LIBS})
target_include_directories(dryfit_core SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})  # opened at run time

file(GLOB data_files CONFIGURE_DEPENDS data/*.json)
embed_text(dryfit_core ${data_files})

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(dryfit ${cli_sources})
target_link_libraries(dryfit PRIVATE dryfit_core)

include(cmake/preloads.cmake)

if(DRYFIT_PYTHON)
  include(cmake/python.cmake)
endif()

if(DRYFIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
