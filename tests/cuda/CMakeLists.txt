# Every program here is built as its users would build it, knows nothing of vgpu, and lands in
# build/tests/cuda. The target vgpu_cuda_programs builds them all.
add_custom_target(vgpu_cuda_programs ALL)

# A program that loads a sanitized stub must bring the sanitizer's runtime.
string(REPLACE "," ";" sanitizers "${VGPU_SANITIZE}")
list(TRANSFORM sanitizers PREPEND -Xcompiler=-fsanitize=)
set(VGPU_NVCC_LINK_FLAGS "${sanitizers}" CACHE INTERNAL "")

# What nvcc compiles is the same with any sanitizer.
set(VGPU_NVCC_FROM "" CACHE PATH "A finished build of these sources, whose kernels this one copies")

function(vgpu_nvcc_compile mode source output)
  if(VGPU_NVCC_FROM)
    file(RELATIVE_PATH name ${CMAKE_BINARY_DIR} ${output})
    add_custom_command(OUTPUT ${output} DEPENDS ${VGPU_NVCC_FROM}/${name}
                       COMMAND ${CMAKE_COMMAND} -E copy ${VGPU_NVCC_FROM}/${name} ${output})
    return()
  endif()
  get_filename_component(source ${source} ABSOLUTE)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${VGPU_CUDA_ROOT}/bin/nvcc ${mode} -I${CMAKE_SOURCE_DIR} -MD -MF ${output}.d
            -o ${output} ${source}
    DEPENDS ${source}
    DEPFILE ${output}.d)
endfunction()

# NAME from one .cu file, with nvcc's defaults and so the static runtime. With SHARED, a second
# program of that name from the same object, with the shared runtime.
function(vgpu_runtime_program name source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" SHARED "")
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  set(link ${VGPU_CUDA_ROOT}/bin/nvcc ${VGPU_NVCC_LINK_FLAGS} ${object})
  set(programs ${VGPU_TEST_DIR}/cuda/${name})
  vgpu_nvcc_compile(-c ${source} ${object})
  add_custom_command(OUTPUT ${programs} COMMAND ${link} -o ${programs} DEPENDS ${object})
  if(arg_SHARED)
    set(shared ${VGPU_TEST_DIR}/cuda/${arg_SHARED})
    add_custom_command(
      OUTPUT ${shared}
      COMMAND ${link} -cudart shared -Xlinker=-rpath=${VGPU_CUDA_ROOT}/lib64 -o ${shared}
      DEPENDS ${object})
    list(APPEND programs ${shared})
  endif()
  add_custom_target(cuda_${name} DEPENDS ${programs})
  add_dependencies(vgpu_cuda_programs cuda_${name})
endfunction()

# NAME from C that uses the driver API, linked as by -lcuda and with no run path. KERNELS names a
# .cu file for its fatbin, whose path the C gets as KERNEL_IMAGE; support/driver.h embeds that.
function(vgpu_driver_program name source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" KERNELS "")
  add_executable(cuda_${name} ${source})
  set_source_files_properties(${source} PROPERTIES LANGUAGE C)
  target_link_libraries(cuda_${name} PRIVATE vgpu_stub m)
  set_target_properties(cuda_${name} PROPERTIES OUTPUT_NAME ${name} SKIP_BUILD_RPATH ON
                                                RUNTIME_OUTPUT_DIRECTORY ${VGPU_TEST_DIR}/cuda)
  if(arg_KERNELS)
    get_filename_component(kernels ${arg_KERNELS} NAME_WE)
    set(image ${CMAKE_BINARY_DIR}/tests/${kernels}.fatbin)
    if(NOT TARGET fatbin_${kernels})
      vgpu_nvcc_compile(-fatbin ${arg_KERNELS} ${image})
      add_custom_target(fatbin_${kernels} DEPENDS ${image})
    endif()
    add_dependencies(cuda_${name} fatbin_${kernels})
    target_compile_definitions(cuda_${name} PRIVATE KERNEL_IMAGE="${image}")
    set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS ${image})
  endif()
  add_dependencies(vgpu_cuda_programs cuda_${name})
endfunction()

foreach(name vector_add reduction matrix_product histogram struct_arguments variables
             streams_events threads)
  vgpu_runtime_program(${name}_static ${name}.cu SHARED ${name}_shared)
  vgpu_driver_program(${name}_driver ${name}.cu KERNELS ${name}.cu)
endforeach()

vgpu_runtime_program(halos halos.cu)

foreach(name launches objects host_memory hidden_pointers host_flags host_lifetimes ordering
             polling registered ring shortcuts
             shared_memory_kinds shapes device_output graph_conditions textures two_devices)
  vgpu_driver_program(${name} ${name}.cu KERNELS ${name}.cu)
endforeach()

foreach(name addresses answers blocking hard_places graph_capture graph_memory graph_nodes
             green_contexts sharing batches texture_references logs callbacks faults large_memory
             settings newest_calls clusters tensor_maps)
  vgpu_driver_program(${name} ${name}.c KERNELS support/add.cu)
endforeach()

# NVIDIA's libraries are not built with a sanitizer, so these are for the plain build.
if(VGPU_SANITIZE)
  return()
endif()
vgpu_runtime_program(templates templates.cu)

# NAME from NAME.c, if the toolkit or VGPU_LIBRARY_ROOT has all of the libraries that follow.
function(vgpu_library_program name)
  set(paths)
  foreach(library ${ARGN})
    file(GLOB found ${VGPU_CUDA_ROOT}/lib64/lib${library}.so.* ${VGPU_LIBRARY_ROOT}/lib/lib${library}.so.*)
    if(NOT found)
      return()
    endif()
    list(GET found 0 path)
    list(APPEND paths ${path})
  endforeach()
  vgpu_driver_program(${name} ${name}.c)
  target_link_libraries(cuda_${name} PRIVATE ${paths})
  # The run path leads to the libraries, and never to the stub.
  target_link_options(cuda_${name} PRIVATE LINKER:-rpath=${VGPU_CUDA_ROOT}/lib64)
  if(VGPU_LIBRARY_ROOT)
    target_include_directories(cuda_${name} SYSTEM PRIVATE ${VGPU_LIBRARY_ROOT}/include)
    target_link_options(cuda_${name} PRIVATE LINKER:-rpath=${VGPU_LIBRARY_ROOT}/lib)
  endif()
endfunction()

vgpu_library_program(libraries cudart cublas curand cusparse nvrtc)
vgpu_library_program(products cudart cublas cublasLt)
vgpu_library_program(machine_code cudart cudnn cufft cusolver)
