# The two libraries that `dryfit run` preloads into the script's process. They depend on nothing else
# here, and are never built with sanitizers.
foreach(part vgpu guard)
  file(GLOB sources CONFIGURE_DEPENDS src/${part}/*.cpp)
  add_library(dryfit_${part} MODULE ${sources})
  set_target_properties(dryfit_${part} PROPERTIES CXX_VISIBILITY_PRESET hidden
                                                  LIBRARY_OUTPUT_DIRECTORY "${runtime}")
  target_compile_options(dryfit_${part} PRIVATE -fno-sanitize=all)
  # A shared libstdc++ would be loaded first, in place of the newer one of a conda environment.
  target_link_options(dryfit_${part} PRIVATE -fno-sanitize=all -static-libstdc++ -static-libgcc
                                             -Wl,--exclude-libs,ALL -Wl,-Bsymbolic-functions)
  target_link_libraries(dryfit_${part} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(dryfit dryfit_${part})
endforeach()

# Under the driver's name, the library also answers those who open the driver themselves.
target_link_options(dryfit_vgpu PRIVATE -Wl,-soname,libcuda.so.1)
