/* s3: as much of the API as the contenders use. Every bucket exists, and no signature or checksum is checked.
 */
#pragma once

#include "http.h"

void s3_handle(const struct request *request, struct reply *reply);
