/* upload: putting under a cold key what the namespace has there. */
#pragma once

#include "reconcile.h"

/* Puts what the namespace has at the key, or queues what lies below a moved tree. */
int upload_run(struct task *task);
