set(images ${CMAKE_CURRENT_BINARY_DIR})

function(soft_test_image output source)
  add_custom_command(
    OUTPUT ${images}/${output}
    COMMAND ${VGPU_CUDA_ROOT}/bin/nvcc ${ARGN} -o ${images}/${output}
            ${CMAKE_CURRENT_SOURCE_DIR}/${source}
    DEPENDS ${source})
  set(built ${built} ${images}/${output} PARENT_SCOPE)
endfunction()

# What nvcc emits with and without optimization, and every kind of image. Making the latter also
# has NVIDIA's assembler confirm that the hand-written PTX is valid.
soft_test_image(optimized.fatbin kernels.cu -fatbin -gencode arch=compute_75,code=compute_75)
soft_test_image(debug.ptx kernels.cu -ptx -G)
soft_test_image(recent.ptx recent.cu -ptx -arch=compute_120)
soft_test_image(textures.ptx textures.cu -ptx)
soft_test_image(zstd.fatbin driver.ptx -fatbin)
soft_test_image(lz4.fatbin driver.ptx -fatbin -compress-mode=speed)
soft_test_image(plain.fatbin driver.ptx -fatbin -no-compress)
soft_test_image(machine.fatbin driver.ptx -fatbin -gencode arch=compute_75,code=sm_75)
soft_test_image(machine.cubin driver.ptx -cubin)
add_custom_target(soft_test_images DEPENDS ${built})

vgpu_sources(sources .)
vgpu_test(test_softgpu SOURCES ${sources} LIBRARIES vgpu_soft m NEEDS soft_test_images)
target_compile_definitions(test_softgpu PRIVATE SOFT_IMAGES="${images}/"
                                                SOFT_PTXAS="${VGPU_CUDA_ROOT}/bin/ptxas")
# Nothing refers to the sections in which Criterion lists its tests.
target_link_options(test_softgpu PRIVATE LINKER:--no-gc-sections)
# ThreadSanitizer would wait a second at each test's exit, because stream threads are still there.
set_tests_properties(test_softgpu PROPERTIES ENVIRONMENT TSAN_OPTIONS=atexit_sleep_ms=0)
