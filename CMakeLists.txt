cmake_minimum_required(VERSION 3.25)
project(onnxruntime_ep_onednn LANGUAGES CXX)

option(WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  message(FATAL_ERROR "onnxruntime-ep-onednn supports Linux on x86-64 only")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF) # keeps a rebuild to seconds
set(CMAKE_EXPORT_COMPILE_COMMANDS ON) # for clang-tidy
set(CMAKE_INSTALL_RPATH "$ORIGIN")
set(PACKAGE onnxruntime_ep_onednn)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
include(cmake/dependencies.cmake)

add_compile_options(-Wall -Wextra $<$<BOOL:${WARNINGS_AS_ERRORS}>:-Werror>)
if(SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS csrc/*.cpp)
file(GLOB BINDINGS CONFIGURE_DEPENDS csrc/python/*.cpp)
list(REMOVE_ITEM SOURCES ${BINDINGS})
file(GLOB SIMD_SOURCES CONFIGURE_DEPENDS csrc/simd/*.cpp)
# -ffp-contract=off: a kernel rounds where its source says, so that it rounds as ONNX does.
set_source_files_properties(${SIMD_SOURCES} PROPERTIES COMPILE_OPTIONS
                            "$<$<NOT:$<BOOL:${SANITIZE}>>:-O3>;-fno-math-errno;-ffp-contract=off")
# One wide load of two strides that the caller has just stored would wait for all before it.
set_property(SOURCE csrc/simd/copy.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-tree-slp-vectorize)
set_source_files_properties(${SIMD_SOURCES} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# All but the bindings. Linking fails on an undefined symbol, and so on any of Python's. It stays
# loaded, since sessions and threads may outlive its registration.
add_library(${PACKAGE} SHARED ${SOURCES})
target_include_directories(${PACKAGE} PUBLIC csrc)
target_compile_definitions(${PACKAGE} PUBLIC EP_VERSION="${SKBUILD_PROJECT_VERSION}")
target_precompile_headers(${PACKAGE} PRIVATE <algorithm> <atomic> <filesystem> <functional> <map>
                          <memory> <mutex> <optional> <span> <unordered_map> <variant> <vector>)
target_compile_options(${PACKAGE} PRIVATE -fno-semantic-interposition)
target_link_options(${PACKAGE} PRIVATE LINKER:-Bsymbolic,-z,defs,-z,nodelete
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/plugin.map)
set_target_properties(${PACKAGE} PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/plugin.map)
target_link_libraries(${PACKAGE} PRIVATE onednn onnxruntime_headers other_headers ${CMAKE_DL_LIBS})

pybind11_add_module(_native NO_EXTRAS ${BINDINGS})
target_precompile_headers(_native PRIVATE <pybind11/numpy.h> <pybind11/stl.h>)
target_link_options(_native PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/extension.map)
target_link_libraries(_native PRIVATE ${PACKAGE})

install(TARGETS _native ${PACKAGE} LIBRARY DESTINATION ${PACKAGE})
