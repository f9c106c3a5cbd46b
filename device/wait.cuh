/* Waits and tests on words in this PE's own memory. The loop that they spin in is in base/gpu/wait.cuh. */
#ifndef ONEHOP_DEVICE_WAIT_CUH
#define ONEHOP_DEVICE_WAIT_CUH
#include "group.cuh"
#include "handle.cuh"

/* The condition `words[i] cmp value_for(i)`, for each i that is not skipped. */
template <class T> struct oh_condition {
    static_assert((T)1 / 2 == 0 && sizeof(T) <= 8, "waits and tests take integers of up to 64 bits");
    const T *words;
    size_t count;
    onehop_cmp_t cmp;
    T value;
    const int *skip;
    const T *values;
    T seen = 0;

    OH_INLINE onehop_status_t check(const onehop_dev_t &dev) const
    {
        if ((uint32_t)cmp > ONEHOP_GE)
            return oh_refuse(dev, ONEHOP_ERR_INVALID, OH_BAD_ENUM, cmp);
        if (onehop_status_t refused = oh_check_layout(dev))
            return refused;
        return oh_check_symmetric(dev, words, count * sizeof(T), sizeof(T));
    }

    OH_INLINE bool skips(size_t i) const
    {
        return skip && skip[i];
    }

    OH_INLINE T value_for(size_t i) const
    {
        return values ? values[i] : value;
    }

    OH_INLINE size_t first_awaited() const
    {
        size_t i = 0;
        while (i < count && skips(i))
            i++;
        return i;
    }

    OH_INLINE bool holds(size_t i)
    {
        /* The acquire shows this thread the puts that the word's writer released. */
        seen = (T)oh_load_acquire((const oh_bits<sizeof(T)> *)words + i);
        bool equal = seen == value_for(i), less = seen < value_for(i);
        return cmp == ONEHOP_EQ   ? equal
               : cmp == ONEHOP_NE ? !equal
               : cmp == ONEHOP_GT ? !equal && !less
               : cmp == ONEHOP_LE ? equal || less
               : cmp == ONEHOP_LT ? less
                                  : !less;
    }

    OH_INLINE size_t find_first(bool holding)
    {
        size_t i = 0;
        while (i < count && (skips(i) || holds(i) != holding))
            i++;
        return i;
    }

    OH_INLINE size_t find_all(size_t *indices)
    {
        size_t found = 0;
        for (size_t i = 0; i < count; i++)
            if (!skips(i) && holds(i))
                indices[found++] = i;
        return found;
    }

    OH_INLINE oh_incident_t incident(size_t i)
    {
        holds(i);
        int sign = (T)-1 < (T)1 ? OH_SIGNED_WORD : 0;
        return {OH_WAITED_FOR_WORD, cmp + sign, (uint64_t)(words + i), (uint64_t)value_for(i), (uint64_t)seen};
    }
};

/* A wait in which only rank 0 polls, because the whole group must get one `*result`, which `poll` sets. */
template <class T, class Poll>
OH_INLINE onehop_status_t oh_leader_waits(const onehop_dev_t &dev, onehop_scope_t scope, oh_condition<T> &condition,
                                          uint64_t *result, bool share_result, Poll poll)
{
    oh_group group = oh_group_enter(scope);
    onehop_status_t status = condition.check(dev);
    if (group.rank == 0 && status == ONEHOP_OK) {
        size_t first = condition.first_awaited();
        status = oh_wait_until(
            dev, oh_status(dev), [&] { return first == condition.count || poll(); },
            [&] { return condition.incident(first); });
    }
    if (share_result)
        *result = oh_group_broadcast(group, *result);
    return oh_group_leave(dev, group, status);
}

ONEHOP_DEVICE onehop_status_t onehop_wait(onehop_dev_t dev, onehop_scope_t scope, const uint64_t *signal,
                                          onehop_cmp_t cmp, uint64_t value, uint64_t *seen)
{
    oh_condition<uint64_t> condition = {signal, 1, cmp, value, nullptr, nullptr};
    onehop_status_t status =
        oh_leader_waits(dev, scope, condition, &condition.seen, seen != nullptr, [&] { return condition.holds(0); });
    if (seen)
        *seen = condition.seen;
    return status;
}

template <class T>
ONEHOP_DEVICE onehop_status_t onehop_wait_all(onehop_dev_t dev, onehop_scope_t scope, const T *words, size_t count,
                                              onehop_cmp_t cmp, onehop_value<T> value, const int *skip,
                                              const onehop_value<T> *values)
{
    oh_condition<T> condition = {words, count, cmp, value, skip, values};
    oh_group group = oh_group_enter(scope);
    onehop_status_t status = condition.check(dev);
    size_t next = group.rank;
    auto poll = [&] {
        while (next < count && (condition.skips(next) || condition.holds(next)))
            next += group.size;
        return next >= count;
    };
    if (status == ONEHOP_OK)
        status = oh_wait_until(dev, oh_status(dev), poll, [&] { return condition.incident(next); });
    return oh_group_leave(dev, group, status);
}

template <class T>
ONEHOP_DEVICE onehop_status_t onehop_wait_any(onehop_dev_t dev, onehop_scope_t scope, const T *words, size_t count,
                                              onehop_cmp_t cmp, onehop_value<T> value, size_t *index, const int *skip,
                                              const onehop_value<T> *values)
{
    oh_condition<T> condition = {words, count, cmp, value, skip, values};
    uint64_t found = count;
    onehop_status_t status = oh_leader_waits(dev, scope, condition, &found, true,
                                             [&] { return (found = condition.find_first(true)) < count; });
    *index = found;
    return status;
}

template <class T>
ONEHOP_DEVICE onehop_status_t onehop_wait_some(onehop_dev_t dev, onehop_scope_t scope, const T *words, size_t count,
                                               onehop_cmp_t cmp, onehop_value<T> value, size_t *indices,
                                               size_t *n_indices, const int *skip, const onehop_value<T> *values)
{
    oh_condition<T> condition = {words, count, cmp, value, skip, values};
    uint64_t found = 0;
    onehop_status_t status =
        oh_leader_waits(dev, scope, condition, &found, true, [&] { return (found = condition.find_all(indices)) > 0; });
    *n_indices = found;
    return status;
}

ONEHOP_DEVICE bool onehop_test(onehop_dev_t dev, const uint64_t *signal, onehop_cmp_t cmp, uint64_t value)
{
    return onehop_test_all(dev, signal, 1, cmp, value);
}

template <class T>
ONEHOP_DEVICE bool onehop_test_all(onehop_dev_t dev, const T *words, size_t count, onehop_cmp_t cmp,
                                   onehop_value<T> value, const int *skip, const onehop_value<T> *values)
{
    oh_condition<T> condition = {words, count, cmp, value, skip, values};
    return condition.check(dev) == ONEHOP_OK && condition.find_first(false) == count;
}

template <class T>
ONEHOP_DEVICE size_t onehop_test_any(onehop_dev_t dev, const T *words, size_t count, onehop_cmp_t cmp,
                                     onehop_value<T> value, const int *skip, const onehop_value<T> *values)
{
    oh_condition<T> condition = {words, count, cmp, value, skip, values};
    return condition.check(dev) == ONEHOP_OK ? condition.find_first(true) : count;
}

template <class T>
ONEHOP_DEVICE size_t onehop_test_some(onehop_dev_t dev, const T *words, size_t count, onehop_cmp_t cmp,
                                      onehop_value<T> value, size_t *indices, const int *skip,
                                      const onehop_value<T> *values)
{
    oh_condition<T> condition = {words, count, cmp, value, skip, values};
    return condition.check(dev) == ONEHOP_OK ? condition.find_all(indices) : 0;
}

#endif
