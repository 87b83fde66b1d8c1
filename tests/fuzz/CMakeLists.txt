# Each fuzzer is build-fuzz/fuzz/NAME, from targets/NAME.c. The target vgpu_fuzzers builds them all.
add_custom_target(vgpu_fuzzers)
# Clang asks for what C sets to zero anyway.
add_compile_options(-Wno-missing-field-initializers)

# A static library of a program's or a shared library's own code, less any main.c.
function(vgpu_fuzzed name original)
  get_target_property(sources ${original} SOURCES)
  get_target_property(libraries ${original} LINK_LIBRARIES)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  add_library(${name} STATIC ${sources})
  add_dependencies(${name} vgpu_generated vgpu_nvml_generated)
  target_compile_definitions(${name} PRIVATE $<TARGET_PROPERTY:${original},COMPILE_DEFINITIONS>)
  list(FILTER libraries EXCLUDE REGEX "::")
  target_link_libraries(${name} PUBLIC ${libraries})
endfunction()

pkg_check_modules(FUZZED_NEEDS REQUIRED IMPORTED_TARGET GLOBAL
                  inih openssl libseccomp libzstd liblz4)
target_link_libraries(vgpu_base PUBLIC PkgConfig::FUZZED_NEEDS)
vgpu_fuzzed(fuzzed_worker vgpu_worker)
vgpu_fuzzed(fuzzed_soft vgpu_soft)
set_target_properties(fuzzed_soft PROPERTIES C_VISIBILITY_PRESET default)
vgpu_fuzzed(fuzzed_stub vgpu_stub)
target_sources(fuzzed_stub PRIVATE ../compat/tour.c)
set_source_files_properties(../compat/tour.c PROPERTIES
                            COMPILE_OPTIONS "-Dmain=tour;-Wno-missing-prototypes")

add_subdirectory(../compat compat)
vgpu_sources(sources .)
add_library(fuzz_support STATIC ${sources})
target_link_libraries(fuzz_support PUBLIC vgpu_conversation vgpu_cuda_coders)

# `runs` is how many new inputs the short run tries.
function(vgpu_fuzzer name runs)
  add_executable(fuzz_${name} targets/${name}.c)
  target_compile_definitions(fuzz_${name} PRIVATE VGPU_SOURCE_DIR="${CMAKE_SOURCE_DIR}")
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN} fuzz_support -fsanitize=fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES OUTPUT_NAME ${name}
                                                RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/fuzz)
  add_dependencies(vgpu_fuzzers fuzz_${name})
  add_test(NAME fuzz_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE:fuzz_${name}> ${runs})
  set_tests_properties(fuzz_${name} PROPERTIES TIMEOUT 0)
endfunction()

vgpu_fuzzer(config 500 vgpu_daemon vgpu_client)
vgpu_fuzzer(fatbin 2000 fuzzed_soft)
vgpu_fuzzer(frames 5000)
vgpu_fuzzer(greeting 1000 vgpu_daemon)
vgpu_fuzzer(image 5000 fuzzed_worker)
vgpu_fuzzer(ptx 1000 fuzzed_soft)
vgpu_fuzzer(ring 1000)

vgpu_fuzzer(heartbeats 1000 fuzzed_worker)
target_link_options(fuzz_heartbeats PRIVATE
                    LINKER:--wrap=vgpu_tls_send,--wrap=vgpu_tls_receive,--wrap=vgpu_worker_ipc_send)

vgpu_fuzzer(control 1000 vgpu_daemon vgpu_client)
target_link_options(fuzz_control PRIVATE
                    LINKER:--wrap=vgpu_tls_handshake,--wrap=vgpu_tls_send,--wrap=vgpu_tls_receive
                    LINKER:--wrap=SSL_get0_peer_certificate,--wrap=vgpu_session_end
                    LINKER:--wrap=vgpu_process_has_ended)

set(apart LINKER:--wrap=_exit,--wrap=pthread_sigmask)
vgpu_fuzzer(dispatch 100 $<LINK_LIBRARY:WHOLE_ARCHIVE,fuzzed_worker,fuzzed_soft>)
set_target_properties(fuzz_dispatch PROPERTIES ENABLE_EXPORTS ON)
target_link_options(fuzz_dispatch PRIVATE ${apart})

vgpu_fuzzer(replies 200 $<LINK_LIBRARY:WHOLE_ARCHIVE,fuzzed_stub>)
target_link_options(fuzz_replies PRIVATE ${apart} LINKER:--wrap=vgpu_connection_init
                                         LINKER:--wrap=vgpu_connection_fate)
