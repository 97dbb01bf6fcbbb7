# Compiles the sources of each of TARGET's folders as one unit, so that the libraries' headers are
# parsed once a folder.
option(DRYFIT_UNITY "Compile each folder as one unit" ON)

function(unite_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${DRYFIT_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    # Clang's analyzer looks into the included sources only of a unit that has this word in its name.
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "UnifiedSource_${name}")
  endforeach()
endfunction()
