"""The quickest NumPy that we could write by hand for rows of `width` floats and one category.

Each function takes `checked`: whether to refuse what the library refuses. Where the best way depends on
the size, there are several, and a benchmark takes the best of them.
"""

from operator import attrgetter, itemgetter

import numpy as np


class ByHand:
    def __init__(self, names, categories, dtype):
        self.names, self.width = names, len(names) - 1
        self.categories, self.dtype = categories, np.dtype(dtype)
        self.one_hots = dict(enumerate(map(tuple, np.eye(categories).tolist()))) if categories <= 8 else None
        self.getters = {"dicts": itemgetter(*names), "objects": attrgetter(*names)}

    def ways(self, form):
        if form in ("matrix", "columns", "structured", "data frame"):
            return [self.from_matrix if form == "matrix" else self.from_columns]
        flat = {"dicts": self.flat_dicts, "objects": self.flat_objects}.get(form, self.flat_tuples)
        getter = self.getters.get(form)

        def through_matrix(rows, checked):
            rows = rows if getter is None else list(map(getter, rows))
            return self.from_matrix(np.array(rows, np.float64).reshape(-1, self.width + 1), checked)

        return [through_matrix, flat] if self.one_hots and self.width == 2 else [through_matrix]

    def flat_tuples(self, rows, checked):
        flat, one_hots = [], self.one_hots
        for x, y, kind in rows:
            flat.append(x)
            flat.append(y)
            flat += one_hots[kind]
        return self.from_flat(flat, checked)

    def flat_dicts(self, rows, checked):
        flat, one_hots = [], self.one_hots
        for row in rows:
            flat.append(row["f0"])
            flat.append(row["f1"])
            flat += one_hots[row["kind"]]
        return self.from_flat(flat, checked)

    def flat_objects(self, rows, checked):
        flat, one_hots = [], self.one_hots
        for row in rows:
            flat.append(row.f0)
            flat.append(row.f1)
            flat += one_hots[row.kind]
        return self.from_flat(flat, checked)

    def from_flat(self, flat, checked):
        out = np.array(flat, self.dtype).reshape(-1, 2 + self.categories)
        if checked and not np.isfinite(out).all():
            raise ValueError
        return out

    def from_matrix(self, matrix, checked):
        out = np.zeros((len(matrix), self.width + self.categories), self.dtype)
        if self.width > 2:
            out[:, : self.width] = matrix[:, :-1]
        else:
            out[:, 0], out[:, 1] = matrix[:, 0], matrix[:, 1]
        codes = matrix[:, -1].astype(np.intp)
        if checked and not (codes == matrix[:, -1]).all():
            raise ValueError
        return self.finish(out, codes, checked)

    def from_columns(self, columns, checked):
        *numbers, codes = [np.asarray(columns[name]) for name in self.names]
        out = np.zeros((len(codes), self.width + self.categories), self.dtype)
        if self.width > 2:
            out[:, : self.width] = np.array(numbers).T
        else:
            out[:, 0], out[:, 1] = numbers
        return self.finish(out, codes, checked)

    def finish(self, out, codes, checked):
        if checked and len(out):
            numbers = out if self.categories <= 8 else out[:, : self.width]
            if not np.isfinite(numbers).all() or codes.min() < 0 or codes.max() >= self.categories:
                raise ValueError
        out.ravel()[np.arange(self.width, out.size, out.shape[1]) + codes] = 1
        return out

    def decode(self, rows, checked):
        block = rows[:, self.width :]
        if checked:
            numbers_fit = np.isfinite(rows[:, : self.width]).all()
            if not (numbers_fit and ((block == 0) | (block == 1)).all() and (block.sum(1) == 1).all()):
                raise ValueError
        return dict(zip(self.names, [*rows[:, : self.width].T.copy(), block.argmax(1)], strict=True))

    def check_rows(self, rows, max_count):
        if rows.dtype != self.dtype or rows.shape[1:] != (self.width + self.categories,) or len(rows) > max_count:
            raise ValueError

    def pad(self, rows, max_count, checked):
        if checked:
            self.check_rows(rows, max_count)
        out, mask = np.zeros((max_count, rows.shape[1]), self.dtype), np.zeros(max_count, bool)
        out[: len(rows)], mask[: len(rows)] = rows, True
        return {"unit": out, "unit_mask": mask}

    def flatten(self, rows, max_count, checked):
        if checked:
            self.check_rows(rows, max_count)
        size = max_count * rows.shape[1]
        out = np.zeros(size + max_count, self.dtype)
        out[: rows.size], out[size : size + len(rows)] = rows.ravel(), 1
        return out

    def pad_batch(self, ragged, max_count, checked):
        lengths = np.diff(ragged.offsets)
        if checked:
            self.check_rows(ragged.values[: lengths.max()], max_count)
        mask = np.arange(max_count) < lengths[:, None]
        out = np.zeros((*mask.shape, ragged.values.shape[1]), self.dtype)
        out[mask] = ragged.values
        return {"unit": out, "unit_mask": mask}
