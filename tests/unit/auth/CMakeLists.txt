pkg_check_modules(AUTH_TEST_NEEDS REQUIRED IMPORTED_TARGET openssl>=3 inih jansson)

vgpu_sources(sources .)
vgpu_test(test_auth SOURCES ${sources} LIBRARIES vgpu_auth vgpu_base PkgConfig::AUTH_TEST_NEEDS)
