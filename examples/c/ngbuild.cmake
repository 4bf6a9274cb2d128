# ngbuild_add_model(NAME FOLDER) makes the artifact in FOLDER a library to link with.
function(ngbuild_add_model name folder)
  get_filename_component(folder "${folder}" ABSOLUTE)
  # The library is named after its content, so look again at every build.
  file(GLOB library CONFIGURE_DEPENDS "${folder}/libmodel-*.so")
  if(NOT library)
    message(FATAL_ERROR "${folder} is not a CPU artifact: run `ngbuild build`")
  endif()
  add_library(${name} SHARED IMPORTED)
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION "${library}"
    IMPORTED_NO_SONAME TRUE
    INTERFACE_INCLUDE_DIRECTORIES "${folder}")
endfunction()
