pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

# A Criterion program, build/tests/NAME, that ctest runs.
function(vgpu_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;NEEDS")
  add_executable(${name} ${arg_SOURCES} ${CMAKE_SOURCE_DIR}/tests/support/sanitizers.c)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} PkgConfig::CRITERION)
  target_compile_definitions(${name} PRIVATE VGPU_BUILD_DIR="${CMAKE_BINARY_DIR}"
                                             VGPU_SOURCE_DIR="${CMAKE_SOURCE_DIR}")
  # Criterion finds its tests in sections that no code refers to.
  target_link_options(${name} PRIVATE LINKER:--no-gc-sections)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VGPU_TEST_DIR})
  if(arg_NEEDS)
    add_dependencies(${name} ${arg_NEEDS})
  endif()
  add_test(NAME ${name} COMMAND ${name})
  # ThreadSanitizer would sleep for a second in each process that exits with threads alive.
  set_tests_properties(${name} PROPERTIES TIMEOUT 900
                                          ENVIRONMENT TSAN_OPTIONS=atexit_sleep_ms=0)
endfunction()

add_subdirectory(cuda)
add_subdirectory(unit)
add_subdirectory(compat)
add_subdirectory(e2e)
add_subdirectory(marshalling)
add_subdirectory(nvml)
add_subdirectory(bench)

if(NOT VGPU_SANITIZE)
  add_test(NAME coverage_page COMMAND ${VGPU_GENERATOR} --check-coverage
           WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
  add_subdirectory(gpu_check)
endif()

# The fuzzers have a build of their own. This only tells clang-tidy and editors how to read them.
vgpu_sources(sources fuzz fuzz/targets)
add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${sources})
target_compile_definitions(fuzz_sources PRIVATE VGPU_SOURCE_DIR="${CMAKE_SOURCE_DIR}")
