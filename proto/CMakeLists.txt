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
endfunction()

vgpu_proto_library(vgpu_control_proto control)
