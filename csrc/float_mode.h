/* A library in the same process may have changed rounding or turned denormals off. Every thread
 * that computes sets IEEE's defaults first, because flushing differs between processors. */
#ifndef FURCA_FLOAT_MODE_H
#define FURCA_FLOAT_MODE_H

#include <fenv.h>

static inline fenv_t float_mode_enter(void) {
    fenv_t previous;
    fegetenv(&previous);
    fesetenv(FE_DFL_ENV);
    return previous;
}

static inline void float_mode_leave(const fenv_t *previous) { fesetenv(previous); }

#endif
