/* Chooses a token from logits, with the same result on every machine. */
#ifndef FURCA_SAMPLER_H
#define FURCA_SAMPLER_H

#include "kernels.h"

enum { MAX_VOCABULARY = 1 << 22 };

typedef struct {
    double temperature;  /* 0 takes the largest logit */
    int64_t top_k;       /* 0 for all */
    double top_p, min_p;
    double max_surprise; /* in bits, for Mirostat; infinity for none */
    uint64_t random;
} draw_request;

typedef struct {
    int64_t token;   /* negative if no logit is finite, or memory ran out */
    double surprise; /* in bits, among the tokens that the filters kept */
} draw_result;

draw_result draw_token(const kernels *, const float *logits, size_t count, const draw_request *);

/* The log of the sum of the exponentials. Not finite if a logit is NaN or +infinity. */
double log_normalizer(const kernels *, const float *logits, size_t count);

#endif
