add_library(dryfit_vgpu MODULE card.cpp entry_points.cpp memory.cpp)
set_target_properties(dryfit_vgpu PROPERTIES CXX_VISIBILITY_PRESET hidden
                                             LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")
# Under the driver's name, it also answers those who open the driver themselves.
target_link_options(dryfit_vgpu PRIVATE -Wl,-soname,libcuda.so.1 -Wl,-Bsymbolic-functions)
target_link_libraries(dryfit_vgpu PRIVATE ${CMAKE_DL_LIBS})

file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/vgpu")
foreach(alias libcuda.so.1 libnvidia-ml.so.1)
  file(CREATE_LINK ../libdryfit_vgpu.so "${CMAKE_BINARY_DIR}/vgpu/${alias}" SYMBOLIC)
endforeach()
