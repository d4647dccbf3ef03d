// A size as a formula of the dims, in the normal form that a spec's checker gives it.
// An index counts from the end just if its formula shows that it is never positive.
#pragma once

#include <cmath>
#include <map>
#include <memory>
#include <set>
#include <string>

namespace opdsl {

struct Formula;

// A dim, or a function of two formulas.
struct Factor {
    enum Function { kDim, kQuotient, kRemainder, kMinimum, kMaximum, kUnknown };

    bool operator<(const Factor& other) const { return text < other.text; }
    bool operator==(const Factor& other) const { return text == other.text; }

    std::string text;
    Function function;
    bool isNeverNegative;
    std::shared_ptr<const Formula> left, right;
};

// A sum of products. A coefficient holds any int64_t, and cannot overflow.
struct Formula {
    using Product = std::multiset<Factor>;
    static constexpr size_t kLongest = 1 << 14;  // in characters. No spec may have such a size

    Formula(long double number = 0) { Add({}, number); }
    explicit Formula(const Factor& factor) { Add({factor}, 1); }

    static Formula OfDim(const std::string& name) { return Formula(Factor{name, Factor::kDim, true, {}, {}}); }
    static Formula Unknown() { return Formula(Factor{"?", Factor::kUnknown, false, {}, {}}); }

    void Add(const Product& product, long double times)
    {
        if ((terms[product] += times) == 0) {
            terms.erase(product);
        }
    }

    bool IsConstant() const { return terms.size() == terms.count({}); }
    long double Constant() const { return IsConstant() && !terms.empty() ? terms.begin()->second : 0; }

    std::string Text() const
    {
        std::string text;
        for (const auto& term : terms) {
            text += "+" + std::to_string(term.second);
            for (const Factor& factor : term.first) {
                text += "*" + factor.text;
            }
        }
        return text;
    }

    std::map<Product, long double> terms;
};

inline Formula operator+(Formula a, const Formula& b)
{
    for (const auto& term : b.terms) {
        a.Add(term.first, term.second);
    }
    return a;
}

inline Formula operator*(const Formula& a, const Formula& b)
{
    Formula result;
    for (const auto& left : a.terms) {
        for (const auto& right : b.terms) {
            Formula::Product both = left.first;
            both.insert(right.first.begin(), right.first.end());
            result.Add(both, left.second * right.second);
        }
    }
    return result.Text().size() > Formula::kLongest ? Formula::Unknown() : result;
}

inline Formula operator-(const Formula& a, const Formula& b) { return a + b * -1; }

// False means unproved.
inline bool IsNeverNegative(const Formula& size)
{
    bool isPlain = true;
    for (const auto& term : size.terms) {
        isPlain &= term.second > 0;
        for (const Factor& factor : term.first) {
            isPlain &= factor.isNeverNegative;
        }
    }
    for (const auto& term : size.terms) {
        const Factor* only = term.first.size() == 1 ? &*term.first.begin() : nullptr;
        const long double step = only && only->function == Factor::kQuotient ? only->right->Constant() : 0;
        if (!isPlain && step > 0) {  // step * (left // step) lies between left - step + 1 and left
            const Formula bound = *only->left - (term.second > 0 ? step - 1 : 0), rest = size - Formula(*only) * term.second;
            return IsNeverNegative(rest * step + bound * term.second + (step - 1));
        }
    }
    return isPlain;
}

inline bool DividesExactly(const Formula& dividend, const Formula& divisor, Formula& quotient)
{
    if (dividend.terms == divisor.terms || divisor.terms.size() != 1) {
        return quotient = 1, dividend.terms == divisor.terms;
    }
    const auto& by = *divisor.terms.begin();
    quotient = 0;
    for (const auto& term : dividend.terms) {
        Formula::Product rest = term.first;
        for (const Factor& factor : by.first) {
            if (rest.count(factor) == 0) {
                return false;
            }
            rest.erase(rest.find(factor));
        }
        if (std::fmod(term.second, by.second) != 0) {
            return false;
        }
        quotient.Add(rest, term.second / by.second);
    }
    return true;
}

// They are not both constants.
inline Formula Applied(Factor::Function function, const Formula& a, const Formula& b)
{
    Formula quotient;
    if (function == Factor::kQuotient || function == Factor::kRemainder) {
        if (DividesExactly(a, b, quotient)) {
            return function == Factor::kQuotient ? quotient : 0;
        }
    } else if (IsNeverNegative(a - b) || IsNeverNegative(b - a)) {
        return IsNeverNegative(a - b) == (function == Factor::kMaximum) ? a : b;
    }
    const std::string text = std::to_string(function) + "(" + a.Text() + "," + b.Text() + ")";
    const bool left = IsNeverNegative(a), right = IsNeverNegative(b);
    const Factor factor{text, function, function == Factor::kMaximum ? left || right : left && right,
                        std::make_shared<Formula>(a), std::make_shared<Formula>(b)};
    return text.size() > Formula::kLongest ? Formula::Unknown() : Formula(factor);
}

}  // namespace opdsl
