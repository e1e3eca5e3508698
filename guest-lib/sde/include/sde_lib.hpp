// Software-defined events for C++11. sde_lib.h explains them.
//
//     papi_sde::PapiSde library("SOLVER");
//     auto &restarts = *library.create_counter("RESTARTS", PAPI_SDE_DELTA);
//     ++restarts;
#ifndef VPAPI_SDE_LIB_HPP
#define VPAPI_SDE_LIB_HPP

#include <exception>
#include <stdexcept>
#include <type_traits>

#include "sde_lib.h"

namespace papi_sde {
namespace detail {

inline int type_of(const long long *) { return PAPI_SDE_long_long; }
inline int type_of(const long *) { return PAPI_SDE_long_long; }
inline int type_of(const int *) { return PAPI_SDE_int; }
inline int type_of(const double *) { return PAPI_SDE_double; }
inline int type_of(const float *) { return PAPI_SDE_float; }

// An event that libsde keeps.
class Event {
  protected:
    void *handle = nullptr;

    static void require(int status) {
        if (status != SDE_OK) throw std::invalid_argument("libsde cannot create the event");
    }
};

template <typename Created, typename... Arguments> Created *new_or_null(Arguments... arguments) {
    try {
        return new Created(arguments...);
    } catch (const std::exception &) {
        return nullptr;
    }
}

} // namespace detail

// One library's events. The create functions return an object to delete, or null on failure.
class PapiSde {
    using Comparison = int (*)(const void *, const void *);
    papi_handle_t library;

  public:
    class CreatedCounter : detail::Event {
      public:
        CreatedCounter(papi_handle_t owner, const char *name, int mode) {
            require(papi_sde_create_counter(owner, name, mode, &handle));
        }
        template <typename T> int increment(const T &amount) {
            return papi_sde_inc_counter(handle, static_cast<long long>(amount));
        }
        int reset() { return papi_sde_reset_counter(handle); }

        template <typename T> CreatedCounter &operator+=(const T &amount) {
            increment(amount);
            return *this;
        }
        CreatedCounter &operator++() { return *this += 1; }
        CreatedCounter &operator--() { return *this += -1; }
    };

    class Recorder : detail::Event {
      public:
        Recorder(papi_handle_t owner, const char *name, size_t size, Comparison compare) {
            require(papi_sde_create_recorder(owner, name, size, compare, &handle));
        }
        template <typename T> int record(const T &value) {
            return papi_sde_record(handle, sizeof value, &value);
        }
        int reset() { return papi_sde_reset_recorder(handle); }
    };

    class CountingSet : detail::Event {
      public:
        CountingSet(papi_handle_t owner, const char *name) {
            require(papi_sde_create_counting_set(owner, name, &handle));
        }
        template <typename T> int insert(size_t key_size, const T &element, uint32_t type_id) {
            return papi_sde_counting_set_insert(handle, sizeof element, key_size, &element, type_id);
        }
        template <typename T> int insert(const T &element, uint32_t type_id) {
            return insert(sizeof element, element, type_id);
        }
        template <typename T> int remove(size_t key_size, const T &element, uint32_t type_id) {
            return papi_sde_counting_set_remove(handle, key_size, &element, type_id);
        }
    };

    PapiSde(const char *name) : library(papi_sde_init(name)) {}

    template <typename T> int register_counter(const char *name, int mode, T &counter) {
        return papi_sde_register_counter(library, name, mode, detail::type_of(&counter), &counter);
    }
    template <typename T, typename P>
    int register_counter_cb(const char *name, int mode, T (*callback)(P *), P &argument) {
        if (!std::is_integral<T>::value || sizeof(T) != sizeof(long long)) return SDE_EINVAL;
        auto erased = reinterpret_cast<papi_sde_fptr_t>(reinterpret_cast<void (*)()>(callback));
        return papi_sde_register_counter_cb(library, name, mode, PAPI_SDE_long_long, erased, &argument);
    }
    int unregister_counter(const char *name) { return papi_sde_unregister_counter(library, name); }
    int describe_counter(const char *name, const char *description) {
        return papi_sde_describe_counter(library, name, description);
    }
    int add_counter_to_group(const char *name, const char *group, uint32_t operation) {
        return papi_sde_add_counter_to_group(library, name, group, operation);
    }

    CreatedCounter *create_counter(const char *name, int mode) {
        return detail::new_or_null<CreatedCounter>(library, name, mode);
    }
    Recorder *create_recorder(const char *name, size_t size, Comparison compare) {
        return detail::new_or_null<Recorder>(library, name, size, compare);
    }
    CountingSet *create_counting_set(const char *name) {
        return detail::new_or_null<CountingSet>(library, name);
    }
};

} // namespace papi_sde

#endif
