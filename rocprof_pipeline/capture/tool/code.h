#pragma once
#include "sdk.h"

/* Copies the image, which the program may free once it is loaded. */
void code_loaded(const struct sdk_code_object *);
void code_unloaded(uint64_t id);
/* Once a block, if the image was kept. */
void code_spool(uint64_t id, uint64_t block);
/* From an offset in the loaded code to the address in its ELF file. */
uint64_t code_address(uint64_t id, uint64_t offset);
