# The benchmark's programs land in build/tests/bench. The target vgpu_bench builds all that it runs.
find_package(OpenSSL 3 REQUIRED)

add_executable(bench_floors programs/floors.c programs/loopback.c programs/timing.c)
add_executable(bench_relay programs/relay.c programs/loopback.c programs/timing.c)
add_executable(bench_probe programs/probe.c programs/work.c programs/copies.c programs/load.c
                           programs/growth.c programs/saturate.c programs/parking.c
                           programs/timing.c)
add_executable(bench_frames programs/frames.c programs/timing.c)
add_dependencies(bench_frames vgpu_ucx)
target_link_libraries(bench_frames PRIVATE vgpu_codec vgpu_auth OpenSSL::SSL)
target_link_libraries(bench_floors PRIVATE OpenSSL::SSL)
# With no run path, LD_LIBRARY_PATH chooses whose libcuda.so.1 is measured.
target_link_libraries(bench_probe PRIVATE vgpu_stub ${CMAKE_DL_LIBS})
foreach(name floors relay probe)
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name} SKIP_BUILD_RPATH ON
                                                 RUNTIME_OUTPUT_DIRECTORY ${VGPU_TEST_DIR}/bench)
endforeach()
# It finds the plug-in as a program in bin does.
set_target_properties(bench_frames PROPERTIES OUTPUT_NAME bench_frames
                                              RUNTIME_OUTPUT_DIRECTORY ${VGPU_TEST_DIR})

add_custom_target(vgpu_bench)
add_dependencies(vgpu_bench bench_floors bench_relay bench_probe vgpu_host vgpu_worker vgpu_soft
                 bench_frames)

if(NOT VGPU_SANITIZE)
  add_test(NAME test_bench COMMAND ${Python3_EXECUTABLE} -B -m unittest test_bench
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(test_bench PROPERTIES TIMEOUT 300
                                             ENVIRONMENT VGPU_BUILD_DIR=${CMAKE_BINARY_DIR})
endif()
