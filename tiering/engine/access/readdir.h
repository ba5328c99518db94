/* readdir: one page of a directory's listing. */
#pragma once

#include "engine/call.h"
#include "engine/description.h"

int readdir_live(struct call *call, uint64_t ino, uint64_t after, struct listing_page *page);
int readdir_version(struct call *call, uint64_t ino, uint64_t after, struct listing_page *page);
