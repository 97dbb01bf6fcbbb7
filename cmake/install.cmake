# bin/dryfit, and in libexec/dryfit what it needs. A wheel puts both under its environment's prefix,
# so that the command starts no Python.
if(SKBUILD)
  set(programs "${SKBUILD_SCRIPTS_DIR}")
  set(support "${SKBUILD_DATA_DIR}/libexec/dryfit")
  set(support_from_program ../libexec/dryfit)
else()
  set(programs "${CMAKE_INSTALL_BINDIR}")
  set(support "${CMAKE_INSTALL_LIBEXECDIR}/dryfit")
  file(RELATIVE_PATH support_from_program "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBEXECDIR}/dryfit")
endif()
set_source_files_properties(src/run/environment.cpp src/store/packages.cpp PROPERTIES
                            COMPILE_DEFINITIONS "DRYFIT_INSTALLED_RUNTIME=\"${support_from_program}\"")

install(TARGETS dryfit RUNTIME DESTINATION "${programs}")
if(DRYFIT_VIRTUAL_GPU)
  install(TARGETS dryfit_vgpu dryfit_guard LIBRARY DESTINATION "${support}")
endif()
install(DIRECTORY python DESTINATION "${support}" FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)

if(SKBUILD)
  include(cmake/wheel.cmake)
  return()
endif()

# find_package(dryfit) gives dryfit::dryfit, which exports include/dryfit.h and nothing else.
add_library(dryfit_library SHARED src/dryfit.cpp)
add_library(dryfit::dryfit ALIAS dryfit_library)
set_target_properties(dryfit_library PROPERTIES OUTPUT_NAME dryfit EXPORT_NAME dryfit CXX_VISIBILITY_PRESET hidden
                                                VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_libraries(dryfit_library PRIVATE dryfit_core)
target_compile_features(dryfit_library INTERFACE cxx_std_17)
target_include_directories(dryfit_library INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
add_dependencies(dryfit dryfit_library)

include(CMakePackageConfigHelpers)
set(package "${CMAKE_INSTALL_LIBDIR}/cmake/dryfit")
write_basic_package_version_file(dryfitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS dryfit_library EXPORT dryfitConfig INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT dryfitConfig NAMESPACE dryfit:: DESTINATION "${package}")
install(FILES "${PROJECT_BINARY_DIR}/dryfitConfigVersion.cmake" DESTINATION "${package}")
install(FILES include/dryfit.h TYPE INCLUDE)
