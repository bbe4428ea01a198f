# cython: language_level=3, autotestdict=False, auto_pickle=False, cdivision=True
"""Lets the devices' threads call the driver one after another.

A driver may have one lock for all devices, which workloads need too. If all threads called at once,
a workload would queue behind every one of them.
"""

from posix.time cimport CLOCK_MONOTONIC, clockid_t, timespec

from gpuward._fast.heartbeat cimport as_timespec, monotonic

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_condattr_t:
        pass
    int pthread_mutex_init(pthread_mutex_t *lock, const void *options)
    int pthread_mutex_lock(pthread_mutex_t *lock)
    int pthread_mutex_unlock(pthread_mutex_t *lock)
    int pthread_condattr_init(pthread_condattr_t *options)
    int pthread_condattr_setclock(pthread_condattr_t *options, clockid_t clock)
    int pthread_cond_init(pthread_cond_t *condition, const pthread_condattr_t *options)
    int pthread_cond_signal(pthread_cond_t *condition)
    int pthread_cond_timedwait(
        pthread_cond_t *condition, pthread_mutex_t *lock, const timespec *until
    )


cdef class Turns:
    """A lock that nobody waits for longer than `patience` seconds, so a hung holder stops none."""

    def __cinit__(self, double patience):
        cdef pthread_condattr_t options
        self.patience = patience
        pthread_mutex_init(&self.lock, NULL)
        pthread_condattr_init(&options)
        pthread_condattr_setclock(&options, CLOCK_MONOTONIC)
        pthread_cond_init(&self.freed, &options)

    cdef void take(self, const void *who) noexcept nogil:
        cdef double now = monotonic()
        cdef double limit = now + self.patience
        cdef timespec until
        pthread_mutex_lock(&self.lock)
        while self.holder != NULL and now < min(limit, self.held_since + self.patience):
            until = as_timespec(min(limit, self.held_since + self.patience))
            pthread_cond_timedwait(&self.freed, &self.lock, &until)
            now = monotonic()
        self.holder, self.held_since = who, now
        pthread_mutex_unlock(&self.lock)

    cdef void give_up(self, const void *who) noexcept nogil:
        """This does nothing if another thread has taken the turn over."""
        pthread_mutex_lock(&self.lock)
        cdef bint was_holder = self.holder == who
        if was_holder:
            self.holder = NULL
        pthread_mutex_unlock(&self.lock)
        if was_holder:
            pthread_cond_signal(&self.freed)
