find_program(PROTOC_C protoc-c REQUIRED)
find_library(PROTOBUF_C_ARCHIVE libprotobuf-c.a REQUIRED)

function(vgpu_proto_library target name)
  set(stem ${VGPU_GEN_DIR}/proto/${name}.pb-c)
  add_custom_command(
    OUTPUT ${stem}.c ${stem}.h
    COMMAND ${CMAKE_COMMAND} -E make_directory ${VGPU_GEN_DIR}
    COMMAND ${PROTOC_C} -I${CMAKE_SOURCE_DIR} --c_out=${VGPU_GEN_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
    DEPENDS ${name}.proto)
  add_library(${target} STATIC ${stem}.c)
  target_link_libraries(${target} PUBLIC ${PROTOBUF_C_ARCHIVE})
  # These are tables, so with a sanitizer only the time to compile them matters.
  if(VGPU_SANITIZE)
    target_compile_options(${target} PRIVATE -fno-sanitize=all -O0 -g0)
  endif()
endfunction()

vgpu_proto_library(vgpu_control_proto control)
vgpu_proto_library(vgpu_cuda_proto cuda)

file(GLOB generator CONFIGURE_DEPENDS generator/*.py)
set(VGPU_GENERATOR ${Python3_EXECUTABLE} -B -m proto.generator --compiler ${CMAKE_C_COMPILER}
                   --cuda-include ${VGPU_CUDA_HEADERS})

set(generated
    cuda_coders.c cuda_coders.h cuda_enums.h cuda_errors.inc cuda_procs.inc cuda_fast_path.c
    stub_bodies.h stub_callers.c stub_callers.h stub_entries.c stub_exports.map
    stub_functions.inc stub_unserved.c
    worker_bodies.h worker_dispatch.c worker_driver.inc)
list(TRANSFORM generated PREPEND ${VGPU_GEN_DIR}/proto/)

# This also fails the build if cuda.proto has drifted from the headers and annotations.
add_custom_command(
  OUTPUT ${generated}
  COMMAND ${VGPU_GENERATOR} --out ${VGPU_GEN_DIR}/proto
  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
  DEPENDS ${generator} cuda.toml cuda.names cuda.proto session.h ${VGPU_CUDA_HEADERS}/cuda.h
  COMMENT "Generating C from the CUDA headers")
add_custom_target(vgpu_generated DEPENDS ${generated})
# The tests run this with --check-coverage.
set(VGPU_GENERATOR ${VGPU_GENERATOR} PARENT_SCOPE)

add_library(vgpu_cuda_coders STATIC ${VGPU_GEN_DIR}/proto/cuda_coders.c
                                    ${VGPU_GEN_DIR}/proto/cuda_fast_path.c node_versions.c)
add_dependencies(vgpu_cuda_coders vgpu_generated)
target_link_libraries(vgpu_cuda_coders PUBLIC vgpu_cuda_proto vgpu_codec)

file(GLOB nvml_generator CONFIGURE_DEPENDS generator/nvml/*.py)
set(generate_nvml ${Python3_EXECUTABLE} -B -m proto.generator.nvml --compiler ${CMAKE_C_COMPILER}
                  --include ${VGPU_CUDA_HEADERS})
set(generated
    nvml_coders.c nvml_coders.h nvml_errors.inc nvml_symbols.inc
    nvml_stub.c nvml_stub.h nvml_unserved.c nvml_driver.inc nvml_worker.c nvml_worker.h)
list(TRANSFORM generated PREPEND ${VGPU_GEN_DIR}/proto/)

# This also fails the build if nvml.proto or the page of NVML's coverage has drifted.
add_custom_command(
  OUTPUT ${generated}
  COMMAND ${generate_nvml} --out ${VGPU_GEN_DIR}/proto
  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
  DEPENDS ${generator} ${nvml_generator} nvml.toml nvml.names nvml.proto
          ${VGPU_CUDA_HEADERS}/nvml.h ${CMAKE_SOURCE_DIR}/docs/nvml-coverage.md
  COMMENT "Generating C from nvml.h")
add_custom_target(vgpu_nvml_generated DEPENDS ${generated})

vgpu_proto_library(vgpu_nvml_proto nvml)
add_library(vgpu_nvml_coders STATIC ${VGPU_GEN_DIR}/proto/nvml_coders.c)
add_dependencies(vgpu_nvml_coders vgpu_nvml_generated)
target_link_libraries(vgpu_nvml_coders PUBLIC vgpu_nvml_proto vgpu_codec)

add_custom_target(update-schema COMMAND ${VGPU_GENERATOR} --update COMMAND ${generate_nvml} --update
                  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
