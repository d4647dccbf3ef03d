// A spec's values, so that the host can follow its steps for any params. A tensor is a view of the input.
#pragma once

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "opdsl_formulas.h"
#include "opdsl_views.h"

namespace opdsl {
namespace spec {

constexpr int64_t kMostListItems = 4096;

inline void Require(bool holds, const std::string& message)
{
    if (!holds) {
        throw std::invalid_argument(message);
    }
}

struct Value {
    // A number that follows from dims is a kSize.
    enum Kind { kNone, kDots, kBool, kInt, kSize, kList, kSlice, kTensor, kComputed };

    Value() {}
    Value(bool truth) : kind(kBool), number(truth) {}
    Value(int whole) : Value(kInt, whole) {}
    Value(Kind its, int64_t whole) : kind(its), number(whole), formula(whole) {}
    Value(int64_t whole, const Formula& its) : kind(its.IsConstant() ? kInt : kSize), number(whole), formula(its) {}

    bool IsNumber() const { return kind == kInt || kind == kSize; }

    Kind kind = kNone;
    int64_t number = 0;
    Formula formula;
    std::vector<Value> items;  // of a list; a slice's start, stop and step; a tensor's sizes
    View view;
};

using Values = std::vector<Value>;

inline Value Int(int64_t number) { return Value(Value::kInt, number); }
inline Value Dots() { return Value(Value::kDots, 0); }

inline Value List(const Values& items)
{
    Require(items.size() <= kMostListItems, "a list has more than 4096 items");
    Value list(Value::kList, 0);
    list.items = items;
    return list;
}

inline Value Ints(const Shape& numbers)
{
    Values items;
    for (const int64_t number : numbers) {
        items.push_back(Int(number));
    }
    return List(items);
}

inline Value Slice(const Value& start, const Value& stop, const Value& step)
{
    Value slice = List({start, stop, step});
    slice.kind = Value::kSlice;
    return slice;
}

inline Value Tensor(const View& view, const Values& sizes)
{
    Value tensor(Value::kTensor, 0);
    tensor.view = view, tensor.items = sizes;
    return tensor;
}

inline std::string Shown(const Value& value)
{
    std::string items;
    for (const Value& item : value.items) {
        items += (items.empty() ? "" : ", ") + Shown(item);
    }
    if (value.kind == Value::kNone || value.kind == Value::kBool) {
        return value.kind == Value::kNone ? "none" : value.number ? "true" : "false";
    }
    return value.IsNumber() ? std::to_string(value.number) : value.kind == Value::kList ? "[" + items + "]" : "a tensor";
}

// What a value holds

inline const Value& Expected(bool isRight, const char* what, const Value& value)
{
    Require(isRight, isRight ? "" : std::string("expected ") + what + ", found " + Shown(value));
    return value;
}

inline bool Holds(const Value& value) { return Expected(value.kind == Value::kBool, "true or false", value).number; }
inline int64_t Number(const Value& value) { return Expected(value.IsNumber(), "a whole number", value).number; }
inline int64_t NumberOr(int64_t usual, const Value& value) { return value.kind == Value::kNone ? usual : Number(value); }
inline Values Items(const Value& value) { return Expected(value.kind == Value::kList, "a list", value).items; }
inline View ViewOf(const Value& value) { return Expected(value.kind == Value::kTensor, "a part of the input", value).view; }

inline void Unpack(const Value& list, std::initializer_list<Value*> targets)
{
    const Values items = Expected(Items(list).size() == targets.size(), "another number of values", list).items;
    for (size_t at = 0; at < items.size(); ++at) {
        *targets.begin()[at] = items[at];
    }
}

// Arithmetic

inline void RequireRoom(bool overflows) { Require(!overflows, "a number does not fit 64 bits"); }

inline int64_t Sum(int64_t a, int64_t b) { return RequireRoom(__builtin_add_overflow(a, b, &a)), a; }
inline int64_t Difference(int64_t a, int64_t b) { return RequireRoom(__builtin_sub_overflow(a, b, &a)), a; }
inline int64_t Product(int64_t a, int64_t b) { return RequireRoom(__builtin_mul_overflow(a, b, &a)), a; }
inline int64_t Divisor(int64_t b) { return Require(b != 0, "division by zero"), b; }
inline int64_t Places(int64_t b) { return Require(b >= 0, "a shift or a power is negative"), b; }

inline int64_t Raised(int64_t base, int64_t exponent)
{
    int64_t power = 1;
    for (int64_t turns = Min(Places(exponent), 64 + exponent % 2); turns > 0; --turns) {
        power = Product(power, base);
    }
    return power;
}

// The host does no arithmetic on tensors. Such a result is refused where it is used.
inline Value Operate(const Value& a, const Value& b, const Formula& formula, int64_t (*operation)(int64_t, int64_t))
{
    if (a.kind >= Value::kTensor || b.kind >= Value::kTensor) {
        return Value(Value::kComputed, 0);
    }
    if (a.kind == Value::kBool && b.kind == Value::kBool) {
        return operation(a.number, b.number) != 0;
    }
    const int64_t number = operation(Number(a), Number(b));
    return a.kind == Value::kInt && b.kind == Value::kInt ? Int(number) : Value(number, formula);
}

inline Formula PowerOf(const Formula& base, int64_t exponent)
{
    return exponent <= 0 ? 1 : exponent > 256 ? Formula::Unknown() : base * PowerOf(base, exponent - 1);
}

inline Value operator+(const Value& a, const Value& b)
{
    if (a.kind != Value::kList) {
        return Operate(a, b, a.formula + b.formula, Sum);
    }
    Values items = a.items;
    for (const Value& item : Items(b)) {
        items.push_back(item);
    }
    return List(items);
}

inline Value operator*(const Value& a, const Value& b)
{
    if (a.kind != Value::kList) {
        return Operate(a, b, a.formula * b.formula, Product);
    }
    Value copies = List({});
    for (int64_t turns = a.items.empty() ? 0 : Number(b); turns > 0; --turns) {
        copies = copies + a;
    }
    return copies;
}

#define OPDSL_OPERATION(name, ofSizes, ofNumbers)                                                \
    inline Value name(const Value& x, const Value& y)                                            \
    {                                                                                            \
        const Formula formula = x.kind == Value::kSize || y.kind == Value::kSize ? ofSizes : 0;  \
        return Operate(x, y, formula, [](int64_t a, int64_t b) -> int64_t { return ofNumbers; }); \
    }
OPDSL_OPERATION(operator-, x.formula - y.formula, Difference(a, b))
OPDSL_OPERATION(operator/, Applied(Factor::kQuotient, x.formula, y.formula), b == -1 ? Difference(0, a) : FloorDiv(a, Divisor(b)))
OPDSL_OPERATION(operator%, Applied(Factor::kRemainder, x.formula, y.formula), FloorMod(a, Divisor(b)))
OPDSL_OPERATION(operator&, Formula::Unknown(), a & b)
OPDSL_OPERATION(operator|, Formula::Unknown(), a | b)
OPDSL_OPERATION(operator^, Formula::Unknown(), a ^ b)
OPDSL_OPERATION(operator<<, Formula::Unknown(), Product(a, Raised(2, b)))
OPDSL_OPERATION(operator>>, Formula::Unknown(), a >> Min(Places(b), 63))
OPDSL_OPERATION(Power, PowerOf(x.formula, y.number), Raised(a, b))
OPDSL_OPERATION(Minimum, Applied(Factor::kMinimum, x.formula, y.formula), Min(a, b))
OPDSL_OPERATION(Maximum, Applied(Factor::kMaximum, x.formula, y.formula), Max(a, b))
#undef OPDSL_OPERATION

inline Value operator-(const Value& a) { return 0 - a; }
inline Value operator~(const Value& a) { return a.kind == Value::kBool ? Value(!a.number) : -1 - a; }
inline Value Abs(const Value& a) { return Maximum(a, -a); }

inline bool AreSame(const Value& a, const Value& b)
{
    if (a.kind == Value::kList && b.kind == Value::kList) {
        return a.items.size() == b.items.size() && std::equal(a.items.begin(), a.items.end(), b.items.begin(), AreSame);
    }
    return (a.kind == b.kind || (a.IsNumber() && b.IsNumber())) && a.number == b.number;
}

inline Value operator==(const Value& a, const Value& b) { return AreSame(a, b); }
inline Value operator!=(const Value& a, const Value& b) { return !AreSame(a, b); }
inline Value operator<(const Value& a, const Value& b) { return Number(a) < Number(b); }
inline Value operator<=(const Value& a, const Value& b) { return Number(a) <= Number(b); }
inline Value operator>(const Value& a, const Value& b) { return b < a; }
inline Value operator>=(const Value& a, const Value& b) { return b <= a; }

// Lists

inline Value IsIn(const Value& wanted, const Value& list)
{
    const Values items = Items(list);
    return std::any_of(items.begin(), items.end(), [&](const Value& item) { return AreSame(item, wanted); });
}

inline Value Len(const Value& list) { return Int(Items(list).size()); }

inline Value Range(const Value& start, const Value& stop, const Value& step)
{
    const int64_t first = stop.kind == Value::kNone ? 0 : Number(start), end = NumberOr(Number(start), stop);
    const int64_t apart = Divisor(NumberOr(1, step));
    Values items;
    for (int64_t at = first; (apart > 0 ? at < end : at > end) && items.size() <= kMostListItems;) {
        items.push_back(Int(at));
        at = __builtin_add_overflow(at, apart, &at) ? end : at;
    }
    return List(items);
}

inline Value Zip(const Value& a, const Value& b, const Value& c, const Value& d)
{
    Values rows(Items(a).size(), List({}));
    for (const Value& list : {a, b, c, d}) {
        Require(list.kind == Value::kNone || Items(list).size() == rows.size(), "`zip` pairs lists of one length");
        for (size_t at = 0; at < list.items.size(); ++at) {
            rows[at].items.push_back(list.items[at]);
        }
    }
    return List(rows);
}

inline Value Enumerate(const Value& list) { return Zip(Range(Len(list), Value(), Value()), list, Value(), Value()); }

// A place among `count`, which may be counted from the end.
inline int64_t PlaceOf(const Value& index, int64_t count, const char* what)
{
    const int64_t place = Number(index);
    Require(IsWithin(-count, place, count - 1), "there is no " + (what + (" " + Shown(index))) + " among " + std::to_string(count));
    return FloorMod(place, count);
}

inline Value PartOfList(const Values& items, const Value& index)
{
    const int64_t count = items.size();
    if (index.kind != Value::kSlice) {
        return items[PlaceOf(index, count, "item")];
    }
    const int64_t step = NumberOr(1, index.items[2]), low = step > 0 ? 0 : -1, high = low + count;
    const auto bound = [&](const Value& given, int64_t usual) {
        const int64_t at = NumberOr(0, given);
        return Int(given.kind == Value::kNone ? usual : Min(Max(at < 0 ? at + count : at, low), high));
    };
    Values part;
    for (const Value& at : Items(Range(bound(index.items[0], step > 0 ? low : high), bound(index.items[1], step > 0 ? high : low), Int(step)))) {
        part.push_back(items[at.number]);
    }
    return List(part);
}

// Tensors

// A list among the sizes stands for its items.
inline Values SizesOf(const Value& sizes)
{
    Values all(sizes.kind != Value::kList, sizes);
    for (const Value& each : all.empty() ? sizes.items : Values()) {
        const Values own = SizesOf(each);
        all.insert(all.end(), own.begin(), own.end());
    }
    return all;
}

inline Shape ShapeOf(const Value& sizes)
{
    Shape shape;
    for (const Value& size : SizesOf(sizes)) {
        shape.push_back(Number(size));
    }
    Require(IsFoldable(shape), "the shape " + Shown(sizes) + " has a negative size, or more than 2^46 elements");
    return shape;
}

inline Value CountOf(const Values& sizes) { return std::accumulate(sizes.begin(), sizes.end(), Value(1), std::multiplies<Value>()); }

inline Value Dim(const std::string& name, int64_t size) { return Value(ShapeOf(Int(size))[0], Formula::OfDim(name)); }

inline Value Dims(const std::string& name, const Shape& sizes)
{
    Values dims;
    for (const int64_t size : ShapeOf(Ints(sizes))) {
        dims.push_back(Dim(name + "[" + std::to_string(dims.size()) + "]", size));
    }
    return List(dims);
}

inline Value Input(const Value& sizes) { return Tensor(View(ShapeOf(sizes)), SizesOf(sizes)); }
inline Value ShapeMember(const Value& x) { return ViewOf(x), List(x.items); }
inline Value NdimMember(const Value& x) { return Int(Rank(ViewOf(x).shape)); }
inline Value SizeMember(const Value& x) { return CountOf(ShapeMember(x).items); }
inline int64_t AxisOf(const Value& x, const Value& axis) { return PlaceOf(axis, Rank(ViewOf(x).shape), "axis"); }
inline bool IsOwnLine(const Value& x, const Value& axis) { return ViewOf(x).shape.empty() && IsWithin(-1, Number(axis), 0); }

inline void RequireStrides(bool hasThem)
{
    Require(hasThem, "there is no variant for these params, since their steps leave no fixed strides: emit a case that has them");
}

inline std::vector<Axis> AxesOf(const Value& x)
{
    std::vector<Axis> axes;
    RequireStrides(ViewOf(x).Split(axes));
    return axes;
}

inline Value Reshape(const Value& x, const Value& sizes)
{
    View view = ViewOf(x);
    Values items = Items(sizes);
    const auto open = std::find_if(items.begin(), items.end(), [](const Value& n) { return n.kind == Value::kInt && n.number == -1; });
    if (open != items.end()) {
        *open = 1;
        *open = SizeMember(x) / CountOf(SizesOf(List(items)));
    }
    const Shape shape = ShapeOf(List(items));
    Require(Volume(shape) == Volume(view.shape), "cannot reshape " + Shown(ShapeMember(x)) + " to " + Shown(sizes));
    view.shape = shape;
    return Tensor(view, SizesOf(List(items)));
}

inline Value Transpose(const Value& x, const Value& axes)
{
    const std::vector<Axis> old = AxesOf(x);
    std::vector<Axis> moved;
    Values sizes;
    Shape order;
    for (const Value& axis : Items(axes)) {
        order.push_back(AxisOf(x, axis));
        moved.push_back(old[order.back()]), sizes.push_back(x.items[order.back()]);
    }
    std::sort(order.begin(), order.end());
    Require(order.size() == old.size() && std::unique(order.begin(), order.end()) == order.end(),
            Shown(axes) + " does not name each axis of " + Shown(ShapeMember(x)) + " once");
    return Tensor(View(moved, x.view.start), sizes);
}

inline Value Swapaxes(const Value& x, const Value& a, const Value& b)
{
    Value axes = Range(NdimMember(x), Value(), Value());
    if (!IsOwnLine(x, a) || !IsOwnLine(x, b)) {
        std::swap(axes.items[AxisOf(x, a)].number, axes.items[AxisOf(x, b)].number);
    }
    return Transpose(x, axes);
}

inline Value Moveaxis(const Value& x, const Value& axis, const Value& to)
{
    Values axes = Items(Range(NdimMember(x), Value(), Value()));
    if (!IsOwnLine(x, axis) || !IsOwnLine(x, to)) {
        const int64_t from = AxisOf(x, axis), place = AxisOf(x, to);
        axes.erase(axes.begin() + from);
        axes.insert(axes.begin() + place, Int(from));
    }
    return Transpose(x, List(axes));
}

inline Value Broadcast(const Value& x, const Value& sizes)
{
    const Shape shape = ShapeOf(sizes);
    const std::string message = "cannot broadcast " + Shown(ShapeMember(x)) + " to " + Shown(sizes);
    std::vector<Axis> axes = AxesOf(x);
    Require(axes.size() <= shape.size(), message);
    axes.insert(axes.begin(), shape.size() - axes.size(), Axis{1, {}});
    for (size_t at = 0; at < shape.size(); ++at) {
        Require(axes[at].size == shape[at] || axes[at].size == 1, message);
        axes[at] = axes[at].size == 1 ? Axis{shape[at], {Line{shape[at], 0}}} : axes[at];
    }
    return Tensor(View(axes, x.view.start), SizesOf(sizes));
}

// A size that is written with a minus sign counts from the end, even if it is 0.
inline Value PositionOf(const Value& index, const Value& size)
{
    return Number(index), !index.formula.terms.empty() && IsNeverNegative(index.formula * -1) ? size + index : index;
}

// As in a spec, a slice must lie within its axis. It changes `size` and `start`.
inline Axis Sliced(const Axis& axis, const Values& slice, Value& size, int64_t& start)
{
    const int64_t step = NumberOr(1, slice[2]), apart = Max(step, Difference(0, step));
    Require(step != 0, "a slice has a step other than 0");
    const Value from = slice[0].kind != Value::kNone ? PositionOf(slice[0], size) : step > 0 ? 0 : size - 1;
    const Value stop = slice[1].kind != Value::kNone ? PositionOf(slice[1], size) : step > 0 ? size : -1;
    const Value distance = step > 0 ? stop - from : from - stop;
    const int64_t first = from.number, count = FloorDiv(Difference(distance.number, 1), apart) + 1;
    const int64_t last = Sum(first, Product(Difference(count, 1), step));
    Require(count >= 0, "a slice ends before it starts");
    Require((step > 0 ? first : last) >= 0 && (step > 0 ? last : first) < axis.size, "an index leaves its axis");
    size = distance.kind == Value::kInt ? Int(count) : Value(count, Applied(Factor::kQuotient, distance.formula + (apart - 1), apart));
    start += count > 0 ? OffsetOf(axis, first) : 0;
    Axis part = {count, {}};
    RequireStrides(Picks(axis, first, count, step, part.lines));
    return part;
}

inline Value Part(const Value& owner, Values subscripts)
{
    if (owner.kind == Value::kList) {
        Require(subscripts.size() == 1, "a list takes one index");
        return PartOfList(owner.items, subscripts[0]);
    }
    const std::vector<Axis> old = AxesOf(owner);
    int64_t skipped = old.size(), start = owner.view.start;
    bool hasDots = false;
    for (const Value& item : subscripts) {
        Require(!hasDots || item.kind != Value::kDots, "a subscript has one `...` at most");
        hasDots |= item.kind == Value::kDots;
        skipped -= item.kind > Value::kDots;
    }
    Require(skipped >= 0, "a subscript has more axes than " + Shown(ShapeMember(owner)));
    subscripts.insert(subscripts.end(), !hasDots, Dots());
    std::vector<Axis> axes;
    Values sizes;
    size_t next = 0;
    for (const Value& item : subscripts) {
        if (item.kind == Value::kNone) {
            axes.push_back({1, {}}), sizes.push_back(1);
        } else if (item.kind == Value::kDots) {
            for (const size_t end = next + skipped; next < end; ++next) {
                axes.push_back(old[next]), sizes.push_back(owner.items[next]);
            }
        } else if (item.kind == Value::kSlice) {
            sizes.push_back(owner.items[next]);
            axes.push_back(Sliced(old[next++], item.items, sizes.back(), start));
        } else {
            const int64_t at = PositionOf(item, owner.items[next]).number;
            Require(IsWithin(0, at, old[next].size - 1), "an index leaves its axis");
            start += OffsetOf(old[next++], at);
        }
    }
    return Tensor(View(axes, start), sizes);
}

inline Value Take(const Value& x, const Value& index, const Value& axis)
{
    Values subscripts(AxisOf(x, Int(NumberOr(0, axis))), Slice(Value(), Value(), Value()));
    subscripts.push_back(Int(PlaceOf(index, x.view.shape[subscripts.size()], "index")));
    return Part(x, subscripts);
}

}  // namespace spec
}  // namespace opdsl
