/* Turns protobuf records into the rows of a binary COPY, with no Python object in between.
 *
 * Its twin is Layout.rows in prism_domain/store/rows.py. It takes only what Prism's own refractor
 * writes, and returns None for anything else, which the twin then reads or refuses.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* prism_domain/store/packed.py has the same lists. */
enum source { UINT64, UINT32, INT64, SFIXED32, BOOL, STRING, BYTES };
enum target { INT4, INT8, NUMERIC, BOOLEAN, VARLENA, MICROSECONDS, SECONDS };
enum { FIELDS = 64, VARINT = 0, LENGTH = 2, FIXED32 = 5, WIDEST = 4 + 8 + 10 };

static const int64_t EPOCH_US = 946684800000000; /* PostgreSQL counts from 2000 */

typedef struct { uint8_t number, source, target, optional; } column;
typedef struct { uint64_t value; const uint8_t *bytes; int present; } field;
typedef struct { uint64_t key[3]; } rank; /* height, index in the block, place in the batch */

static int read_varint(const uint8_t **at, const uint8_t *end, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && *at < end; shift += 7) {
        uint8_t byte = *(*at)++;
        if (shift == 63 && byte > 1) return 0;
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) return 1;
    }
    return 0;
}

/* `wires` has each known field's wire type, and 255 for a number that the message lacks. */
static int read_fields(const uint8_t *at, const uint8_t *end, const uint8_t *wires, field *fields) {
    memset(fields, 0, FIELDS * sizeof *fields);
    while (at < end) {
        const uint8_t *start = at;
        uint64_t tag;
        if (!read_varint(&at, end, &tag) || at - start > 2) return 0;
        if (tag >> 3 >= FIELDS || wires[tag >> 3] != (tag & 7)) return 0;
        field *found = &fields[tag >> 3];
        found->present = 1;
        if ((tag & 7) == FIXED32) {
            if (end - at < 4) return 0;
            found->value = at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
            at += 4;
            continue;
        }
        start = at;
        if (!read_varint(&at, end, &found->value)) return 0;
        if ((tag & 7) == LENGTH) {
            if (found->bytes || at - start > 4 || found->value > (uint64_t)(end - at)) return 0;
            found->bytes = at;
            at += found->value;
        }
    }
    return 1;
}

static uint8_t *put(uint8_t *out, uint64_t value, int size) {
    for (int shift = 8 * size - 8; shift >= 0; shift -= 8) *out++ = (uint8_t)(value >> shift);
    return out;
}

/* Digits of base 10,000, after their count, the first one's weight, the sign and the scale. */
static uint8_t *put_numeric(uint8_t *out, uint64_t value) {
    int digits[5], count = 0;
    for (; value; value /= 10000) digits[count++] = (int)(value % 10000);
    out = put(put(put(out, 8 + 2 * count, 4), count, 2), count ? count - 1 : 0, 2);
    out = put(out, 0, 4);
    while (count) out = put(out, digits[--count], 2);
    return out;
}

static int is_plain_text(const uint8_t *bytes, uint64_t size) {
    uint8_t odd = 0;
    for (uint64_t i = 0; i < size; i++) odd |= bytes[i] | (uint8_t)(bytes[i] - 1);
    return odd < 128; /* ASCII with no NUL */
}

static uint8_t *put_value(uint8_t *out, column wanted, const field *found) {
    uint64_t value = found->value;
    if (wanted.optional && !found->present) return put(out, UINT32_MAX, 4);
    if (wanted.target == VARLENA) {
        if (wanted.source == STRING && !is_plain_text(found->bytes, value)) return NULL;
        out = put(out, value, 4);
        if (value) memcpy(out, found->bytes, value);
        return out + value;
    }
    if (wanted.source == UINT32 && value > UINT32_MAX) return NULL;
    if (wanted.source == SFIXED32) return put(put(out, 4, 4), value, 4);
    if (wanted.target == NUMERIC && wanted.source != INT64) return put_numeric(out, value);
    if (value > INT64_MAX) return NULL; /* or negative */
    switch (wanted.target) {
    case INT4: return value > INT32_MAX ? NULL : put(put(out, 4, 4), value, 4);
    case INT8: return put(put(out, 8, 4), value, 8);
    case NUMERIC: return put_numeric(out, value);
    case BOOLEAN: return value > 1 ? NULL : put(put(out, 1, 4), value, 1);
    case MICROSECONDS: return put(put(out, 8, 4), value - EPOCH_US, 8);
    default: return value >> 40 ? NULL : put(put(out, 8, 4), value * 1000000 - EPOCH_US, 8);
    }
}

/* Counts a run of records that share a height and a revision. */
static int end_run(PyObject *runs, const uint64_t *place, Py_ssize_t count) {
    if (!count) return 0;
    PyObject *run = Py_BuildValue("KKn", place[0], place[1], count);
    int failed = !run || PyList_Append(runs, run);
    Py_XDECREF(run);
    return failed;
}

static int read_record(PyObject *values, size_t place, const uint8_t *wires, field *fields) {
    PyObject *value = PyList_GET_ITEM(values, place);
    const uint8_t *at = (const uint8_t *)PyBytes_AS_STRING(value);
    return read_fields(at, at + PyBytes_GET_SIZE(value), wires, fields);
}

static int by_rank(const void *first, const void *second) {
    const uint64_t *a = ((const rank *)first)->key, *b = ((const rank *)second)->key;
    int i = a[0] != b[0] ? 0 : a[1] != b[1] ? 1 : 2;
    return (a[i] > b[i]) - (a[i] < b[i]);
}

/* Kafka's partitions shuffle a block. In the chain's order, rows fill a primary key's pages. */
static int sort(PyObject *values, const uint8_t *wires, int height, int index, rank *order) {
    size_t size = PyList_GET_SIZE(values);
    for (size_t i = 0; i < size; i++) {
        field fields[FIELDS];
        if (!read_record(values, i, wires, fields)) return 0;
        order[i] = (rank){{fields[height].value, fields[index].value, i}};
    }
    qsort(order, size, sizeof *order, by_rank);
    return 1;
}

/* pack(values, columns, wires, height, index, revision, created) -> (data, runs, oldest) or None */
static PyObject *pack(PyObject *self, PyObject *args) {
    PyObject *values, *result = NULL;
    const column *columns;
    const uint8_t *wires;
    Py_ssize_t width, wire_count, count = 0;
    uint8_t height, index, revision, created;
    if (!PyArg_ParseTuple(args, "O!y#y#bbbb", &PyList_Type, &values, &columns, &width, &wires,
                          &wire_count, &height, &index, &revision, &created)) return NULL;
    width /= (Py_ssize_t)sizeof(column);
    size_t room = 21, taken = 0;
    int fits = wire_count == FIELDS && (height | index | revision | created) < FIELDS;
    for (Py_ssize_t i = 0; fits && i < width; i++) {
        int number = columns[i].number;
        fits = number < FIELDS && (wires[number] == LENGTH) == (columns[i].target == VARLENA);
        for (Py_ssize_t j = 0; j < i; j++) fits &= columns[j].number != number;
    }
    if (!fits) return PyErr_Format(PyExc_ValueError, "the columns do not fit the message");
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(values); i++) {
        if (!PyBytes_CheckExact(PyList_GET_ITEM(values, i))) Py_RETURN_NONE;
        room += 2 + WIDEST * width + PyBytes_GET_SIZE(PyList_GET_ITEM(values, i));
    }
    uint8_t *data = PyMem_Malloc(room), *out = data;
    rank *order = PyMem_Calloc(PyList_GET_SIZE(values), sizeof *order);
    PyObject *runs = data && order ? PyList_New(0) : PyErr_NoMemory();
    if (runs && !sort(values, wires, height, index, order)) out = NULL;
    uint64_t place[2] = {0, 0}, oldest = UINT64_MAX;
    for (; runs && out && (Py_ssize_t)taken < PyList_GET_SIZE(values); taken++, count++) {
        field fields[FIELDS];
        read_record(values, order[taken].key[2], wires, fields); /* `sort` has checked it */
        if (fields[height].value != place[0] || fields[revision].value != place[1]) {
            if (end_run(runs, place, count)) Py_CLEAR(runs);
            place[0] = fields[height].value, place[1] = fields[revision].value, count = 0;
        }
        if (fields[created].value < oldest) oldest = fields[created].value;
        out = put(out, width, 2);
        for (Py_ssize_t i = 0; out && i < width; i++)
            out = put_value(out, columns[i], &fields[columns[i].number]);
    }
    if (runs && !out) result = Py_NewRef(Py_None);
    else if (runs && !end_run(runs, place, count))
        result = Py_BuildValue("y#OK", data, (Py_ssize_t)(out - data), runs, oldest);
    Py_XDECREF(runs);
    PyMem_Free(order);
    PyMem_Free(data);
    return result;
}

static PyMethodDef methods[] = {{"pack", pack, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_copy", NULL, 0, methods};

PyMODINIT_FUNC PyInit__copy(void) { return PyModule_Create(&module); }
