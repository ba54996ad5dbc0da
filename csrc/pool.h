/* A persistent thread pool. The calling thread leads; the others help when they are awake. */
#ifndef FURCA_POOL_H
#define FURCA_POOL_H

#include <stddef.h>

enum { MAX_THREADS = 1024 };

typedef struct pool pool;
typedef void (*pool_task)(const void *job, size_t item);

/* Returns NULL if the threads cannot be started. */
pool *pool_create(int threads);
void pool_destroy(pool *self);
int pool_threads(const pool *self);

/* Calls task(job, item) once for each item below `items` and returns when all are done. One
 * thread at a time may call this. */
void pool_run(pool *self, pool_task task, const void *job, size_t items);

#endif
