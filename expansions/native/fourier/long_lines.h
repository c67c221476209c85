// Transforms one line at a time, for lines that are too few to fill the lanes or too long for the cache. It uses
// Bailey's four-step algorithm, which treats a line as a matrix whose columns and rows are short lines.
#pragma once

#include "short_lines.h"

namespace libnodes::native::fourier {

constexpr Spacing dense = {2, 1};

// Calls body(first, last) on parts of a line, in parallel if the line is long.
inline void along(Index count, host::Callback<Index, Index> body) { share(count, count >= host::parallel_elements, body); }

template <class T>
LIBNODES_INLINE Complex<T> get_pair(const T* line, Spacing spacing, Index j) {
  return {line[j * spacing.step], line[j * spacing.step + spacing.gap]};
}

template <class T>
LIBNODES_INLINE void put_pair(T* line, Spacing spacing, Index j, Complex<T> x) {
  line[j * spacing.step] = x.re, line[j * spacing.step + spacing.gap] = x.im;
}

// A complex transform of any length.
template <class T>
class LongPlan {
 public:
  const Index n;
  Index bytes;

  explicit LongPlan(Index n) : n(n) {
    if (const Index height = height_of(n)) prepare_matrix(height);
    else prepare_convolution();
  }

  // Returns how many reals of scratch space `run` needs.
  Index room(bool is_in_place) const { return padded ? 4 * padded->n : is_in_place ? 2 * n : 0; }

  void run(const Pass<T>& line, T* scratch) const { padded ? convolve(line, scratch) : by_matrix(line, scratch); }

 private:
  std::shared_ptr<const ShortPlan<T>> columns, rows;
  // The twiddle factor of row k and column j is the product of a factor for j's group and a factor for j's lane.
  Buffer<Complex<T>> of_groups;
  Buffer<Pack<T>> of_lanes;

  std::shared_ptr<const LongPlan> padded;
  Buffer<Complex<T>> chirp, kernel;

  // Returns the height of the most nearly square matrix, preferring full lanes, or 0 if the rows would be too few or
  // too long.
  static Index height_of(Index n) {
    Index best = 0;
    double least = INFINITY;
    for (Index height = lanes<T> / 2 + 1; height * height <= n; ++height) {
      const Index width = n / height;
      if (height * width != n || width > std::max<Index>(64 * height, 1 << 14)) continue;
      const double waste = double(round_up(height, lanes<T>)) / height + double(round_up(width, lanes<T>)) / width;
      const double cost = waste + (height % lanes<T> || width % lanes<T>) * 0.05 + std::log2(double(width) / height) / 32;
      if (cost < least) least = cost, best = height;
    }
    return best;
  }

  void prepare_matrix(Index height) {
    columns = plan_for<ShortPlan<T>>(height), rows = plan_for<ShortPlan<T>>(n / height);
    const Index groups = ceil_div(rows->n, lanes<T>);
    const Roots roots(n);
    of_groups = buffer<Complex<T>>(groups * height), of_lanes = buffer<Pack<T>>(height);
    bytes = groups * height * sizeof(Complex<T>) + height * sizeof(Pack<T>) + columns->bytes + rows->bytes;
    for (Index k = 0; k < height; ++k) {
      for (Index g = 0; g < groups; ++g) of_groups[g * height + k] = roots.at<T>(g * lanes<T> * k);
      for (int lane = 0; lane < lanes<T>; ++lane) {
        const Complex<T> w = roots.at<T>(line_in<T>(lane) * k % n);
        of_lanes[k].re[lane] = w.re, of_lanes[k].im[lane] = w.im;
      }
    }
  }

  void by_matrix(const Pass<T>& line, T* scratch) const {
    const Index height = columns->n, width = rows->n;
    const bool is_in_place = line.out == line.source;
    T* const middle = is_in_place ? scratch : line.out;
    const Spacing read = line.read, between = is_in_place ? dense : line.written, written = line.written;
    const auto twiddle = [&](Index group, Pack<T>* x) {
      const Complex<T>* const first = of_groups.get() + group * height;
      if (line.is_inverse) for (Index k = 1; k < height; ++k) x[k] = x[k] * (of_lanes[k] * first[k]).conjugate();
      else for (Index k = 1; k < height; ++k) x[k] = x[k] * (of_lanes[k] * first[k]);
    };
    const typename ShortLines<T>::Hook hook(twiddle);
    // The spectrum of each column is stored as a row, so the second pass leaves the result in order.
    const Pass<T> first{Form::complex, line.is_inverse, height, 1, middle, between, line.source, {read.step * width, read.gap}};
    ShortLines<T>(first, *columns, &hook).run({{width, between.step * height, read.step}});
    const Pass<T> second{Form::complex, line.is_inverse, width, line.scale, line.out, {written.step * height, written.gap},
                         middle, {between.step * height, between.gap}};
    ShortLines<T>(second, *rows).run({{height, written.step, between.step}});
  }

  void prepare_convolution() {
    constexpr Index unit = lanes<T> * lanes<T>;
    padded = plan_for<LongPlan>(unit * smooth_length(ceil_div(2 * n - 1, unit)));
    const Index length = padded->n;
    chirp = chirp_of<T>(n), kernel = buffer<Complex<T>>(length);
    bytes = (n + length) * sizeof(Complex<T>) + padded->bytes;
    const auto x = buffer<Complex<T>>(length);
    for (Index j = 0; j < length; ++j) {
      const Index distance = std::min(j, length - j);
      x[j] = distance < n ? chirp[distance].conjugate() : Complex<T>{};
    }
    padded->run({Form::complex, false, length, T(1) / length, &kernel[0].re, dense, &x[0].re, dense}, nullptr);
  }

  // Bluestein's algorithm. An inverse transform conjugates the input and the output of the forward transform.
  void convolve(const Pass<T>& line, T* scratch) const {
    const Index length = padded->n;
    T *const x = scratch, *const y = scratch + 2 * length;
    const T sign = line.is_inverse ? -1 : 1;
    along(n, [&](Index j, Index last) {
      for (; j < last; ++j) {
        const Complex<T> z = get_pair(line.source, line.read, j);
        put_pair(x, dense, j, Complex<T>{z.re, sign * z.im} * chirp[j]);
      }
    });
    std::fill(x + 2 * n, y, 0);
    padded->run({Form::complex, false, length, 1, y, dense, x, dense}, nullptr);
    along(length / lanes<T>, [&](Index group, Index last) {
      for (Index k = group * lanes<T>; k < last * lanes<T>; k += lanes<T>)
        put_pack(y + 2 * k, get_pack(y + 2 * k) * get_pack(&kernel[k].re));
    });
    padded->run({Form::complex, true, length, line.scale, x, dense, y, dense}, nullptr);
    along(n, [&](Index k, Index last) {
      for (; k < last; ++k) {
        const Complex<T> z = get_pair(x, dense, k) * chirp[k];
        put_pair(line.out, line.written, k, {z.re, sign * z.im});
      }
    });
  }
};

template <class T>
class LongLines {
 public:
  explicit LongLines(const Pass<T>& pass)
      : pass(pass), is_packed(pass.is_packed() && pass.form != Form::real_to_complex),
        plan(plan_for<LongPlan<T>>(is_packed ? pass.n / 2 : pass.n)) {
    if (is_packed) real_twiddles = plan_for<RealTwiddles<T>>(pass.n);
  }

  // Splits the lines among the threads if that balances the load; otherwise the threads share each line.
  void run(const Loops& lines) const {
    const Index count = lines.volume(), reals = pass.reals_read();
    const bool is_fair = count % threads() == 0 || count >= 8 * threads() || reals < host::parallel_elements;
    const Index own = pass.form == Form::complex || (is_packed && pass.form == Form::real_to_half) ? 0 : (is_packed ? 2 : 4) * plan->n;
    const Index room = own + plan->room(pass.out == pass.source);
    share(count, is_fair && is_worth_threads(count * reals), [&](Index first, Index last) {
      const auto scratch = buffer<T>(room);
      for (Cursor at(lines, first); first < last; ++first, at.next()) {
        Pass<T> line = pass;
        line.out += at.out, line.source += at.a;
        if (pass.form == Form::complex) plan->run(line, scratch.get());
        else if (!is_packed) as_complex(line, scratch.get(), scratch.get() + own);
        else if (pass.form == Form::real_to_half) from_reals(line, scratch.get());
        else to_reals(line, scratch.get(), scratch.get() + own);
      }
    });
  }

 private:
  const Pass<T>& pass;
  const bool is_packed;
  const std::shared_ptr<const LongPlan<T>> plan;
  std::shared_ptr<const RealTwiddles<T>> real_twiddles;

  // Copies a real line, or half a spectrum, to a whole complex line and back.
  void as_complex(const Pass<T>& line, T* x, T* scratch) const {
    const Index n = line.n;
    const bool to_real = line.form == Form::half_to_real;
    along(n, [&](Index j, Index last) {
      for (; j < last; ++j) {
        if (!to_real) put_pair(x, dense, j, {line.source[line.read.offset(j)], 0});
        else if (2 * j < n) put_pair(x, dense, j, get_pair(line.source, line.read, j));
        else put_pair(x, dense, j, get_pair(line.source, line.read, n - j).conjugate());
      }
    });
    x[1] = 0;
    const bool is_whole = line.form == Form::real_to_complex;
    T* const y = is_whole ? line.out : x + 2 * n;
    plan->run({Form::complex, line.is_inverse, n, line.scale, y, is_whole ? line.written : dense, x, dense}, scratch);
    y[1] = 0;
    along(is_whole ? 0 : line.reals_written(), [&](Index j, Index last) {
      for (; j < last; ++j) line.out[line.written.offset(j)] = y[to_real ? 2 * j : j];
    });
  }

  // Transforms a packed real line to its half spectrum. to_reals is the inverse.
  void from_reals(Pass<T> line, T* scratch) const {
    line.scale /= 2;
    plan->run(line, scratch);
    const Complex<T> first = get_pair(line.out, line.written, 0).scaled(T(2));
    put_pair(line.out, line.written, 0, {first.re + first.im, 0});
    put_pair(line.out, line.written, plan->n, {first.re - first.im, 0});
    untangle_line(line.out, line.written, line.out, line.written, 1);
  }

  void to_reals(Pass<T> line, T* x, T* scratch) const {
    const T first = line.source[0], last = line.source[plan->n * line.read.step];
    put_pair(x, dense, 0, {first + last, first - last});
    untangle_line(x, dense, line.source, line.read, -1);
    line.source = x, line.read = dense;
    plan->run(line, scratch);
  }

  // Untangles all elements but the first and the last. `sign` multiplies the imaginary parts of the twiddle factors.
  void untangle_line(T* to, Spacing written, const T* from, Spacing read, T sign) const {
    constexpr int count = lanes<T>;
    const Index h = plan->n;
    const Complex<T>* const factor = real_twiddles->at.get();
    const auto reversed = [](Pack<T> x) { return Pack<T>{shuffled<Flip<count - 1>>(x.re, x.re), shuffled<Flip<count - 1>>(x.im, x.im)}; };
    along(h / 2, [&](Index first, Index last) {
      Index k = first + 1;
      for (; written.is_dense() && read.is_dense() && k + count <= last; k += count) {
        const Index mirror = h - k - (count - 1);
        Pack<T> low = get_pack(from + 2 * k), high = reversed(get_pack(from + 2 * mirror));
        const Pack<T> w = get_pack(&factor[k].re);
        untangle(low, high, Pack<T>{w.re, w.im * sign});
        put_pack(to + 2 * k, low), put_pack(to + 2 * mirror, reversed(high));
      }
      for (; k <= last; ++k) {
        Complex<T> low = get_pair(from, read, k), high = get_pair(from, read, h - k);
        untangle(low, high, Complex<T>{factor[k].re, factor[k].im * sign});
        put_pair(to, written, k, low), put_pair(to, written, h - k, high);
      }
    });
  }
};

}  // namespace libnodes::native::fourier
