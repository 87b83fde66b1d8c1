pkg_check_modules(AUTH_TEST_NEEDS REQUIRED IMPORTED_TARGET openssl>=3 inih jansson)

vgpu_sources(sources .)
vgpu_test(test_auth SOURCES ${sources} LIBRARIES vgpu_auth vgpu_base PkgConfig::AUTH_TEST_NEEDS)

# Criterion finds its tests in sections that no code refers to.
target_link_options(test_auth PRIVATE LINKER:--no-gc-sections)
