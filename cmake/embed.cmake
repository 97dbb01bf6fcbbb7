# Makes each FILE available to TARGET as `#include "embedded/<name>.inc"`, a string literal,
# so that the program needs no data folder at run time.
function(embed_text target)
  foreach(file IN LISTS ARGN)
    get_filename_component(name "${file}" NAME)
    file(READ "${file}" text)
    file(CONFIGURE OUTPUT "${CMAKE_BINARY_DIR}/generated/embedded/${name}.inc"
         CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  endforeach()
  target_include_directories(${target} PRIVATE "${CMAKE_BINARY_DIR}/generated")
endfunction()
