add_test(NAME test_generator
         COMMAND ${Python3_EXECUTABLE} -B -m unittest tests/unit/proto/test_generator.py
         WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
set_tests_properties(test_generator PROPERTIES ENVIRONMENT CUDA_INCLUDE=${VGPU_CUDA_HEADERS})

vgpu_test(test_fast_path SOURCES fast_path.c LIBRARIES vgpu_cuda_coders)
