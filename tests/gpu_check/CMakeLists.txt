vgpu_sources(sources driver_questions)
vgpu_driver_program(driver_questions driver_questions/private.c KERNELS ../cuda/support/add.cu)
target_sources(cuda_driver_questions PRIVATE ${sources})
target_link_libraries(cuda_driver_questions PRIVATE ${CMAKE_DL_LIBS})

add_library(vgpu-backtrace MODULE backtrace.c)

add_test(NAME test_gpu_check COMMAND ${Python3_EXECUTABLE} -B -m unittest gpu_check.test_gpu_check
         WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/tests)
set_tests_properties(test_gpu_check PROPERTIES TIMEOUT 600
                                               ENVIRONMENT VGPU_BUILD_DIR=${CMAKE_BINARY_DIR})
