cmake_minimum_required(VERSION 3.25)
# The one version number. `./dev version` keeps its copies in step.
project(vgpu VERSION 0.2.0 LANGUAGES C)

set(VGPU_CUDA_ROOT /usr/local/cuda CACHE PATH "Any CUDA 13 toolkit, for the tests' programs")
set(VGPU_CUDA_HEADERS ${CMAKE_SOURCE_DIR}/.deps/headers/driver CACHE PATH
    "The folder of CUDA 13.5's cuda.h, its typedefs and nvml.h, from which vgpu is generated")
set(VGPU_LIBRARY_ROOT "" CACHE PATH "cuBLAS and its like, for the tests, if the toolkit lacks them")
set(VGPU_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")
option(VGPU_PRIVATE_TABLES "Answer the undocumented tables that NVIDIA's runtime needs" ON)
option(VGPU_UCX "Build the ucx transport's plug-in, if UCX is installed" ON)
option(VGPU_HOST "Build the host, and not only the client" ON)
option(VGPU_SHARED_OPENSSL "Let the programs use the system's OpenSSL, and so its fixes" ON)
option(VGPU_TESTS "Build the tests" ON)
option(VGPU_FUZZ "Build the fuzzers in place of the tests; this needs Clang" OFF)
option(VGPU_WERROR "Treat compiler warnings as errors" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
foreach(header cuda.h cudaProfiler.h nvml.h)
  if(NOT EXISTS ${VGPU_CUDA_HEADERS}/${header})
    message(FATAL_ERROR "No ${header} in ${VGPU_CUDA_HEADERS}. Run ./dev build, which installs "
                        "the headers, or set VGPU_CUDA_HEADERS.")
  endif()
endforeach()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The build tree has the installed tree's shape, so programs find their parts the same way in both.
set(VGPU_BIN_DIR ${CMAKE_BINARY_DIR}/bin)
set(VGPU_LIB_DIR ${CMAKE_BINARY_DIR}/lib/vgpu)
set(VGPU_TEST_DIR ${CMAKE_BINARY_DIR}/tests)
set(VGPU_GEN_DIR ${CMAKE_BINARY_DIR}/gen)

add_compile_definitions(_GNU_SOURCE CUDA_ENABLE_DEPRECATED VGPU_VERSION="${PROJECT_VERSION}")
# Programs call CUDA from fibers, whose stacks may have only 64 KiB. Sanitizers inflate frames.
function(vgpu_small_frames target bytes)
  if(NOT VGPU_SANITIZE)
    target_compile_options(${target} PRIVATE -Wframe-larger-than=${bytes})
  endif()
endfunction()

add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wmissing-prototypes -Wstrict-prototypes
                    -Wvla -fstack-protector-strong -ffunction-sections -fdata-sections
                    $<$<BOOL:${VGPU_WERROR}>:-Werror>)
# Newer headers wrap members in anonymous unions, as in CUmemLocation.
add_compile_options(-Wno-missing-braces)
# As on x86-64, where the tests run. On Arm it would be unsigned.
add_compile_options(-fsigned-char)
add_link_options(LINKER:--gc-sections LINKER:--as-needed LINKER:-z,relro,-z,now)
include_directories(${CMAKE_SOURCE_DIR})
include_directories(SYSTEM ${VGPU_GEN_DIR} ${VGPU_CUDA_HEADERS} ${VGPU_CUDA_ROOT}/include)
if(VGPU_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=${VGPU_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${VGPU_SANITIZE})
endif()
if(VGPU_FUZZ)
  # For a short run, building takes far longer than fuzzing.
  set(VGPU_FUZZ_OPTIMIZATION 0 CACHE STRING "The fuzzers' level of optimization")
  add_compile_options(-fsanitize=fuzzer-no-link -O${VGPU_FUZZ_OPTIMIZATION})
endif()

find_package(PkgConfig REQUIRED)
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)
link_libraries(Threads::Threads)

find_library(SSL_ARCHIVE libssl.a REQUIRED)
find_library(CRYPTO_ARCHIVE libcrypto.a REQUIRED)
# For programs. The libraries that other people's programs load always have their own.
if(VGPU_SHARED_OPENSSL)
  pkg_check_modules(OPENSSL REQUIRED openssl>=3)
  set(VGPU_OPENSSL ${OPENSSL_LINK_LIBRARIES})
else()
  set(VGPU_OPENSSL ${SSL_ARCHIVE} ${CRYPTO_ARCHIVE} ${CMAKE_DL_LIBS})
endif()

# Sets `out` to the C files of the named folders.
function(vgpu_sources out)
  list(TRANSFORM ARGN APPEND /*.c)
  file(GLOB found CONFIGURE_DEPENDS ${ARGN})
  set(${out} ${found} PARENT_SCOPE)
endfunction()

add_subdirectory(proto)
add_subdirectory(codec)
add_subdirectory(auth)
add_subdirectory(stub)
set(hot_programs vgpu_stub)
set(hot_libraries vgpu_base vgpu_codec vgpu_cuda_coders vgpu_client)
if(VGPU_HOST)
  add_subdirectory(host)
  list(APPEND hot_programs vgpu_worker vgpu_soft)
  list(APPEND hot_libraries vgpu_host_common)
endif()
add_subdirectory(deploy)
# A call passes through many small functions in many files.
include(CheckIPOSupported)
check_ipo_supported(RESULT has_lto)
if(has_lto AND NOT VGPU_SANITIZE)
  set_target_properties(${hot_programs} ${hot_libraries} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
  # GCC clears a struct of over 64 bytes with `rep stos`, whose start-up was a fifth of a launch.
  if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    foreach(target ${hot_programs})
      target_link_options(${target} PRIVATE
                          -mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign
                          -mmemcpy-strategy=vector_loop:512:noalign,libcall:-1:noalign)
    endforeach()
  endif()
endif()
enable_testing()
if(VGPU_FUZZ)
  add_subdirectory(tests/fuzz)
elseif(VGPU_TESTS)
  add_subdirectory(tests)
endif()
