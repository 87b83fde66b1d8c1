find_library(INIH_ARCHIVE libinih.a)
if(INIH_ARCHIVE)
  file(STRINGS ${INIH_ARCHIVE} inih_has_options REGEX "ini_max_line")
endif()
if(NOT inih_has_options)
  message(FATAL_ERROR "Building vgpu needs libinih-dev from Debian 12 or Ubuntu 24.04, which is static "
                      "and takes long lines. On other systems, install vgpu's wheel, .rpm or tarball.")
endif()

vgpu_sources(sources .)
add_library(vgpu_client STATIC ${sources})
target_link_libraries(vgpu_client PUBLIC vgpu_codec vgpu_auth vgpu_base ${INIH_ARCHIVE})
vgpu_small_frames(vgpu_client 17408) # a control message has 16 KiB
