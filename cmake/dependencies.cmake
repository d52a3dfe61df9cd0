# Defines the targets onednn, onnxruntime_headers and other_headers, and installs what ships.

set(ONEDNN_ROOT "" CACHE PATH "Prefix of your own threadpool build of oneDNN")
set(ONNXRUNTIME_ROOT "" CACHE PATH "Prefix of your own ONNX Runtime headers")
set(HIGHWAY_ROOT "" CACHE PATH "Prefix of your own Highway headers")
set(JSON_ROOT "" CACHE PATH "Prefix of your own nlohmann/json headers")
set(XXHASH_ROOT "" CACHE PATH "Prefix of your own xxHash header")

# Sets <name>_prefix to the user's copy, or else to the pinned package, fetched once per build folder.
function(locate name)
  string(TOUPPER ${name}_ROOT choice)
  set(prefix "${${choice}}")
  if(NOT prefix)
    set(prefix ${PROJECT_BINARY_DIR}/deps/${name})
    execute_process(
      COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/fetch.py ${PROJECT_BINARY_DIR}/deps ${name}
      COMMAND_ERROR_IS_FATAL ANY)
  endif()
  set(${name}_prefix ${prefix} PARENT_SCOPE)
  # Their licences ask that the texts travel with the binary.
  file(GLOB notices ${prefix}/info/licenses/LICENSE* ${prefix}/info/licenses/THIRD-PARTY-PROGRAMS)
  install(FILES ${notices} DESTINATION ${PACKAGE}/licenses/${name})
endfunction()

locate(onednn)
locate(onnxruntime)
locate(highway)
locate(json)
locate(xxhash)
file(GLOB pybind11_notice ${pybind11_INCLUDE_DIR}/../../pybind11-*.dist-info/licenses/LICENSE)
install(FILES ${pybind11_notice} DESTINATION ${PACKAGE}/licenses/pybind11)

# The wheel carries oneDNN beside the plugin, which finds it by an $ORIGIN rpath.
set(bundled ${PROJECT_BINARY_DIR}/libdnnl_ep_onednn.so)
set(bundler ${CMAKE_CURRENT_LIST_DIR}/bundle_onednn.py)
find_library(onednn_library dnnl PATHS ${onednn_prefix} PATH_SUFFIXES lib lib64 NO_DEFAULT_PATH
             NO_CACHE REQUIRED)
add_custom_command(OUTPUT ${bundled} DEPENDS ${bundler} ${onednn_library}
                   COMMAND ${Python_EXECUTABLE} ${bundler} ${onednn_library} ${bundled} VERBATIM)
add_custom_target(bundle_onednn DEPENDS ${bundled})
install(PROGRAMS ${bundled} DESTINATION ${PACKAGE})

# Imported targets, so that their headers count as system headers and raise no warnings.
add_library(onednn SHARED IMPORTED)
set_target_properties(onednn PROPERTIES IMPORTED_LOCATION ${bundled})
target_include_directories(onednn INTERFACE ${onednn_prefix}/include)
add_dependencies(onednn bundle_onednn)

find_path(onnxruntime_include onnxruntime_c_api.h PATHS ${onnxruntime_prefix}/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session NO_DEFAULT_PATH NO_CACHE REQUIRED)
# The C++ header keeps one pointer to ONNX Runtime, but a process may hold two copies of that, as with
# onnxruntime-genai. Ours keeps one for each thread, which every callback sets: see plugin/ort.h.
file(READ ${onnxruntime_include}/onnxruntime_cxx_api.h header)
string(REPLACE "static const OrtApi* api =" "static thread_local const OrtApi* api =" patched "${header}")
if(patched STREQUAL header)
  message(FATAL_ERROR "onnxruntime_cxx_api.h no longer keeps its pointer as this file expects")
endif()
file(WRITE ${PROJECT_BINARY_DIR}/patched.h "${patched}")
configure_file(${PROJECT_BINARY_DIR}/patched.h patched/onnxruntime_cxx_api.h COPYONLY)
add_library(onnxruntime_headers INTERFACE IMPORTED)
target_include_directories(onnxruntime_headers INTERFACE ${PROJECT_BINARY_DIR}/patched ${onnxruntime_include})

# Headers alone: we choose the instruction set ourselves, in step with oneDNN, and link no libhwy.
add_library(other_headers INTERFACE IMPORTED)
target_include_directories(other_headers INTERFACE ${highway_prefix}/include ${json_prefix}/include
                           ${xxhash_prefix}/include)
