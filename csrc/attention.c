/* Divides attention between threads. A task is a few neighbouring rows of one sequence, and an
 * item is a task on one key head. When that makes too few items, as in decoding, each segment of
 * keys becomes an item. Segments merge in order either way, so the bits are the same. */
#include <stdlib.h>

#include "ops.h"

enum {
    TASK_QUERIES = 48,         /* enough to make each fetch of a segment worth its while */
    MAX_TILE_QUERIES = 8,
    ITEMS_PER_THREAD = 8,      /* with fewer, the threads finish at different times */
    SPLIT_RESULTS = 1 << 15,   /* room for the results of single segments */
    SPLIT_FLOATS = 1 << 21,
};

typedef struct {
    size_t row, rows, position;
    size_t keys; /* how many its last row sees */
    const int32_t *pages;
} task;

struct attention_scratch {
    softmax_total totals[SPLIT_RESULTS];
    float sums[SPLIT_FLOATS];
    task tasks[];
};

typedef struct {
    const op_call *call;
    struct attention_scratch *scratch;
    size_t task_count, key_heads, group, size;
    size_t most_segments, most_queries;
    bool mutual;
} attention_job;

/* A task's queries on one key head, in position order. */
typedef struct {
    key_head head;
    size_t count, first_segment, end_segment;
    query queries[MAX_GROUP];
    float *outputs[MAX_GROUP];
    const float *sinks; /* of its group of query heads, or NULL */
    size_t group;
} item_view;

struct attention_scratch *attention_scratch_create(size_t max_rows) {
    return malloc(sizeof(struct attention_scratch) + max_rows * sizeof(task));
}

static size_t segments_of(size_t keys) { return divide_up(keys, SEGMENT_KEYS); }

static size_t first_key_at(const attention_job *job, size_t position) {
    return first_visible_key(position, (size_t)job->call->op->window);
}

static key_head head_of(const attention_job *job, const task *t, size_t index) {
    const store *pages = &job->call->program->plan.stores[attention_store(job->call->op)];
    uint16_t *layer = (uint16_t *)(pages->memory + job->call->op->state_offset);
    return (key_head){
        .in_first_page = layer + index * head_halves(job->size),
        .page_halves = pages->bytes / sizeof(uint16_t),
        .pages = t->pages,
        .page_count = divide_up(t->keys, PAGE_TOKENS),
        .size = job->size,
        .scale = (float)job->call->op->scalar,
    };
}

static void view_item(const attention_job *job, size_t item, item_view *view) {
    const task *t = &job->scratch->tasks[item % job->task_count];
    size_t head = item / job->task_count;
    view->head = head_of(job, t, head);
    view->count = t->rows * job->group;
    view->first_segment = first_key_at(job, t->position) / SEGMENT_KEYS;
    view->end_segment = segments_of(t->keys);
    view->group = job->group;
    int64_t sinks = job->call->op->weight;
    view->sinks = sinks < 0 ? NULL
                            : (const float *)weights_at(job->call, sinks) + head * job->group;
    for (size_t i = 0; i < view->count; i++) {
        size_t token = i / job->group, offset = (head * job->group + i % job->group) * job->size;
        size_t keys = job->mutual ? t->keys : t->position + token + 1;
        view->queries[i] = (query){input_row(job->call, 0, t->row + token) + offset,
                                   first_key_at(job, t->position + token), keys};
        view->outputs[i] = output_row(job->call, t->row + token) + offset;
    }
}

static void remember_head(const void *argument, size_t index) {
    const attention_job *job = argument;
    const op_call *call = job->call;
    for (const task *t = job->scratch->tasks; t < job->scratch->tasks + job->task_count; t++) {
        key_head head = head_of(job, t, index);
        for (size_t i = 0; i < t->rows; i++)
            call->program->kernels->remember(&head, t->position + i,
                                             input_row(call, 1, t->row + i) + index * job->size,
                                             input_row(call, 2, t->row + i) + index * job->size);
    }
}

/* Folds a segment into query i's output, if the query sees it, and finishes after its last. */
static void fold(const kernels *set, const item_view *view, size_t i, size_t segment,
                 softmax_total next, const float *next_sum, softmax_total *total) {
    size_t first = view->queries[i].first_key / SEGMENT_KEYS;
    size_t end = segments_of(view->queries[i].end_key);
    if (segment < first || segment >= end) return;
    set->merge(&view->head, segment == first, next, next_sum, total, view->outputs[i]);
    if (segment + 1 == end)
        set->normalize(&view->head, *total, view->sinks ? view->sinks + i % view->group : NULL,
                       view->outputs[i]);
}

static void attend_whole(const void *argument, size_t item) {
    const attention_job *job = argument;
    const kernels *set = job->call->program->kernels;
    item_view view;
    view_item(job, item, &view);
    softmax_total running[MAX_GROUP], totals[MAX_TILE_QUERIES];
    _Alignas(LINE) float sums[MAX_TILE_QUERIES * MAX_HEAD_SIZE];
    for (size_t segment = view.first_segment; segment < view.end_segment; segment++) {
        for (size_t first = 0; first < view.count; first += set->tile_queries) {
            size_t count = MIN(view.count - first, set->tile_queries);
            set->attend(&view.head, segment, view.queries + first, count, totals, sums);
            for (size_t i = 0; i < count; i++)
                fold(set, &view, first + i, segment, totals[i], sums + i * job->size,
                     &running[first + i]);
        }
    }
}

static void attend_segment(const void *argument, size_t part) {
    const attention_job *job = argument;
    const kernels *set = job->call->program->kernels;
    item_view view;
    view_item(job, part / job->most_segments, &view);
    size_t segment = view.first_segment + part % job->most_segments;
    if (segment >= view.end_segment) return;
    for (size_t first = 0; first < view.count; first += set->tile_queries) {
        size_t result = part * job->most_queries + first;
        set->attend(&view.head, segment, view.queries + first,
                    MIN(view.count - first, set->tile_queries), job->scratch->totals + result,
                    job->scratch->sums + result * job->size);
    }
}

static void merge_segments(const void *argument, size_t item) {
    const attention_job *job = argument;
    item_view view;
    view_item(job, item, &view);
    softmax_total running[MAX_GROUP];
    for (size_t segment = view.first_segment; segment < view.end_segment; segment++) {
        size_t part = item * job->most_segments + segment - view.first_segment;
        for (size_t i = 0; i < view.count; i++) {
            size_t result = part * job->most_queries + i;
            fold(job->call->program->kernels, &view, i, segment, job->scratch->totals[result],
                 job->scratch->sums + result * job->size, &running[i]);
        }
    }
}

static void list_tasks(attention_job *job) {
    const step *s = job->call->step;
    store_kind kind = attention_store(job->call->op);
    size_t row = 0, most_rows = MAX(TASK_QUERIES / job->group, 1);
    for (const span *part = s->spans; part < s->spans + s->span_count; part++) {
        const int32_t *pages = job->call->program->places[part - s->spans][kind];
        for (size_t done = 0; done < (size_t)part->rows; done += most_rows) {
            size_t left = (size_t)part->rows - done, rows = MIN(left, most_rows);
            size_t position = (size_t)part->position + done;
            task t = {row, rows, position, position + (job->mutual ? left : rows), pages};
            job->scratch->tasks[job->task_count++] = t;
            size_t segments = segments_of(t.keys) - first_key_at(job, position) / SEGMENT_KEYS;
            job->most_segments = MAX(job->most_segments, segments);
            job->most_queries = MAX(job->most_queries, t.rows * job->group);
            row += t.rows;
        }
    }
}

void run_attention(const op_call *call) {
    pool *threads = call->program->pool;
    size_t size = (size_t)call->op->size;
    attention_job job = {
        .call = call,
        .scratch = call->program->attention,
        .key_heads = input_width(call, 1) / size,
        .group = input_width(call, 0) / input_width(call, 1),
        .size = size,
        .mutual = call->op->code == OP_MUTUAL_ATTENTION,
    };
    list_tasks(&job);
    pool_run(threads, remember_head, &job, job.key_heads);

    size_t items = job.task_count * job.key_heads, helpers = (size_t)pool_threads(threads) - 1;
    size_t results = items * job.most_segments * job.most_queries;
    if (helpers && job.most_segments > 1 && items < ITEMS_PER_THREAD * (helpers + 1) &&
        results <= SPLIT_RESULTS && results * size <= SPLIT_FLOATS) {
        pool_run(threads, attend_segment, &job, items * job.most_segments);
        pool_run(threads, merge_segments, &job, items);
    } else {
        pool_run(threads, attend_whole, &job, items);
    }
}
