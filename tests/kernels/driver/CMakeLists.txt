cmake_minimum_required(VERSION 3.26)
project(driver LANGUAGES C)

include(${CMAKE_CURRENT_LIST_DIR}/../../../csrc/core.cmake)
add_executable(driver driver.c)
target_link_libraries(driver PRIVATE core)

if(EMULATE_AVX512)
  # Without the AVX-512 flags, an intrinsic that the emulation lacks does not compile.
  target_compile_definitions(core PRIVATE FURCA_EMULATE_AVX512)
  set_source_files_properties(${here}/isa/avx512.c PROPERTIES COMPILE_OPTIONS
    "-mavx2;-mfma;-mf16c;-include;${CMAKE_CURRENT_LIST_DIR}/avx512_emulation.h")
endif()
