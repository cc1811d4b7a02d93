//! Complex functions, accurate in each part. Branch cuts follow the sign of zero, as in Kahan's
//! "Branch Cuts for Complex Elementary Functions", whose forms the inverse functions and `tanh` take.

use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E};
use std::ops;

use xlac_ir::scalar::Comparison;

use super::Term;
use super::real::{self, hypot, is_huge};

#[derive(Clone, Copy)]
pub struct Complex<'g>(pub Term<'g>, pub Term<'g>);

pub type Function = for<'g> fn(Complex<'g>) -> Complex<'g>;
pub type BinaryFunction = for<'g> fn(Complex<'g>, Complex<'g>) -> Complex<'g>;

/// The StableHLO or CHLO function of one operand that is called `name`.
pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "negate" => |z| -z,
        "conj" => |z| z.conj(),
        "sign" => sign,
        "square" => square,
        "sqrt" => sqrt,
        "rsqrt" => rsqrt,
        "cbrt" => cbrt,
        "exponential" => exp,
        "exponential_minus_one" => expm1,
        "exp2" => |z| exp(z.scaled(LN_2)),
        "log2" => |z| log(z).scaled(LOG2_E),
        "log" => log,
        "log_plus_one" => log1p,
        "logistic" => |z| z.real(1.0) / (z.real(1.0) + exp(-z)),
        "sinh" => sinh,
        "cosh" => cosh,
        "tanh" => tanh,
        "asin" => asin,
        "acos" => acos,
        "acosh" => acosh,
        "atanh" => atanh,
        // An odd function turns into its circular or hyperbolic twin when the parts change places.
        "sine" => |z| sinh(z.swapped()).swapped(),
        "tan" => |z| tanh(z.swapped()).swapped(),
        "asinh" => |z| asin(z.swapped()).swapped(),
        "atan" => |z| atanh(z.swapped()).swapped(),
        "cosine" => |z| cosh(z.swapped()).conj(),
        _ => return None,
    })
}

pub fn binary_function(name: &str) -> Option<BinaryFunction> {
    Some(match name {
        "add" => |a, b| a + b,
        "subtract" => |a, b| Complex(a.0 - b.0, a.1 - b.1),
        "multiply" => |a, b| a * b,
        "divide" => |a, b| a / b,
        "power" => pow,
        "atan2" => atan2,
        "maximum" => |a, b| b.unless(a.compare(Comparison::Ge, b) | a.0.nan(), a),
        "minimum" => |a, b| b.unless(a.compare(Comparison::Le, b) | a.0.nan(), a),
        _ => return None,
    })
}

impl<'g> Complex<'g> {
    fn real(self, number: f64) -> Self {
        Self(self.0.constant(number), self.0.constant(0.0))
    }

    fn conj(self) -> Self {
        Self(self.0, -self.1)
    }

    fn scaled(self, by: f64) -> Self {
        Self(self.0 * by, self.1 * by)
    }

    fn swapped(self) -> Self {
        Self(self.1, self.0)
    }

    fn unless(self, condition: Term<'g>, other: Self) -> Self {
        Self(self.0.unless(condition, other.0), self.1.unless(condition, other.1))
    }

    fn equals(self, number: f64) -> Term<'g> {
        self.0.eq(number) & self.1.eq(0.0)
    }

    fn infinite(self) -> Term<'g> {
        self.0.infinite() | self.1.infinite()
    }

    fn finite(self) -> Term<'g> {
        self.0.finite() & self.1.finite()
    }

    /// The order is lexicographic.
    pub fn compare(self, how: Comparison, other: Self) -> Term<'g> {
        self.0.compare(how, other.0).unless(self.0.eq(other.0), self.1.compare(how, other.1))
    }
}

impl<'g> From<Complex<'g>> for Vec<Term<'g>> {
    fn from(z: Complex<'g>) -> Self {
        vec![z.0, z.1]
    }
}

impl ops::Neg for Complex<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        Self(-self.0, -self.1)
    }
}

impl ops::Add for Complex<'_> {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
}

impl ops::Mul for Complex<'_> {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        Self(self.0 * other.0 - self.1 * other.1, self.0 * other.1 + self.1 * other.0)
    }
}

/// Smith's division, which scales by the divisor's greater part, with C's results for zeros and infinities.
impl ops::Div for Complex<'_> {
    type Output = Self;
    fn div(self, divisor: Self) -> Self {
        let steep = divisor.0.abs().lt(divisor.1.abs());
        let [Self(a, b), Self(c, d)] = [self, divisor].map(|z| z.unless(steep, z.swapped().conj()));
        let ratio = d / c;
        let scale = d.fma(ratio, c);
        let quotient = Self(b.fma(ratio, a) / scale, (-a).fma(ratio, b) / scale);

        let direction = |z: Self| [z.0, z.1].map(|part| part.infinite().convert(part.dtype()).times_sign_of(part));
        let ([p, q], [r, s]) = (direction(self), direction(divisor));
        let recovered = quotient
            .unless(self.finite() & divisor.infinite(), (self * Self(r, -s)).scaled(0.0))
            .unless(self.infinite() & divisor.finite(), (Self(p, q) * divisor.conj()).scaled(f64::INFINITY))
            .unless(divisor.equals(0.0), Self(self.0 / divisor.0, self.1 / divisor.0));
        quotient.unless(quotient.0.nan() & quotient.1.nan(), recovered)
    }
}

/// `factor * other`, but zero if `factor` is zero, even when `other` is infinite.
fn product<'g>(factor: Term<'g>, other: Term<'g>) -> Term<'g> {
    (factor * other).unless(factor.eq(0.0), factor.times_sign_of(other))
}

fn sign(z: Complex) -> Complex {
    let length = hypot(z.0, z.1);
    Complex(z.0 / length, z.1 / length).unless(length.eq(0.0), z)
}

fn square(Complex(x, y): Complex) -> Complex {
    Complex(((x - y) * (x + y)).unless(x.finite() & x.abs().eq(y.abs()), 0.0), 2.0 * (x * y))
}

fn sqrt(Complex(x, y): Complex) -> Complex {
    // Scaling keeps the sum from overflow, and from the few digits of subnormal numbers.
    let (long, epsilon) = (x.abs().max(y.abs()), x.epsilon());
    let factor = |below, above| long.constant(1.0).unless(long.lt(epsilon), below).unless(long.gt(1.0), above);
    let (inwards, outwards) = (factor(4.0 / (epsilon * epsilon), 0.25), factor(epsilon / 2.0, 2.0));
    let greater = (0.5 * (x.abs() * inwards + hypot(x * inwards, y * inwards))).sqrt() * outwards;
    let lesser = (y.abs() / (greater + greater)).unless(long.eq(0.0), 0.0);
    let root = Complex(greater, lesser).unless(x.lt(0.0), Complex(lesser, greater));
    Complex(root.0, root.1.times_sign_of(y)).unless(y.infinite(), Complex(y.abs(), y))
}

fn rsqrt(z: Complex) -> Complex {
    let root = sqrt(z);
    let inverse = z.real(1.0) / root;
    inverse.unless(z.infinite(), Complex(z.0.constant(0.0), z.0.constant(-0.0).times_sign_of(z.1)))
}

fn cbrt(z: Complex) -> Complex {
    let (length, angle) = (hypot(z.0, z.1).pow(1.0 / 3.0), z.1.atan2(z.0) / 3.0);
    Complex(length * angle.cos(), product(angle.sin(), length))
}

fn exp(Complex(x, y): Complex) -> Complex {
    // A part may be finite although `exp(x)` is not.
    let (whole, root) = (x.exp(), (0.5 * x).exp());
    let scaled = |part| (whole * part).unless(whole.infinite(), root * part * root);
    Complex(scaled(y.cos()), scaled(y.sin()).unless(y.eq(0.0), y))
}

fn expm1(z: Complex) -> Complex {
    let (power, half_sine) = (exp(z), (0.5 * z.1).sin());
    let near = z.0.expm1().fma(z.1.cos(), -2.0 * half_sine * half_sine);
    Complex(near.unless(z.0.abs().gt(1.0), power.0 - 1.0), power.1)
}

/// `x² + y² + addend`, with the rounding errors added back, since the terms may cancel.
fn squares_plus<'g>(x: Term<'g>, y: Term<'g>, addend: Term<'g>) -> Term<'g> {
    let (xx, yy) = (x * x, y * y);
    let terms = [xx, yy, x.fma(x, -xx), y.fma(y, -yy)];
    let (sum, error) = terms.into_iter().fold((addend, x.constant(0.0)), |(sum, error), term| {
        let next = sum + term;
        let taken = next - sum;
        (next, error + ((sum - (next - taken)) + (term - taken)))
    });
    sum + error
}

/// `log |x + iy|`, given `x² + y² - 1` for where that is small.
fn log_length<'g>(x: Term<'g>, y: Term<'g>, excess: Option<Term<'g>>) -> Term<'g> {
    let (long, short) = (x.abs().max(y.abs()), x.abs().min(y.abs()));
    let ratio = (short / long).unless(short.eq(long), 1.0);
    let far = (ratio * ratio).log1p().fma(0.5, long.log()).unless(x.infinite() | y.infinite(), f64::INFINITY);
    excess.map_or(far, |excess| far.unless(long.gt(0.5) & long.lt(2.0), 0.5 * excess.log1p()))
}

fn log(Complex(x, y): Complex) -> Complex {
    Complex(log_length(x, y, Some(squares_plus(x, y, x.constant(-1.0)))), y.atan2(x))
}

fn log1p(Complex(x, y): Complex) -> Complex {
    Complex(log_length(x + 1.0, y, Some(squares_plus(x, y, x + x))), y.atan2(x + 1.0))
}

fn pow<'g>(base: Complex<'g>, exponent: Complex<'g>) -> Complex<'g> {
    let (length, angle) = (hypot(base.0, base.1), base.1.atan2(base.0));
    let scale = length.pow(exponent.0) * (-exponent.1 * angle).exp();
    let phase = exponent.0.fma(angle, product(exponent.1, length.log()));
    Complex(scale * phase.cos(), product(phase.sin(), scale))
        .unless(scale.eq(0.0), base.real(0.0))
        .unless(exponent.equals(0.0) | base.equals(1.0), base.real(1.0))
}

/// `-i log((x + iy) / √(x² + y²))`
fn atan2<'g>(y: Complex<'g>, x: Complex<'g>) -> Complex<'g> {
    log(Complex(x.0 - y.1, x.1 + y.0) / sqrt(square(x) + square(y))).swapped().conj()
}

fn sinh(Complex(x, y): Complex) -> Complex {
    Complex(product(real::sinh(x), y.cos()), product(y.sin(), real::cosh(x)))
}

fn cosh(Complex(x, y): Complex) -> Complex {
    let (sinh, sine) = (real::sinh(x), y.sin());
    Complex(real::cosh(x) * y.cos(), product(sine, sinh).unless(x.eq(0.0), product(x, sine)))
}

fn tanh(Complex(x, y): Complex) -> Complex {
    let (tangent, sinh) = (y.tan(), real::sinh(x));
    let secant_squared = tangent.fma(tangent, 1.0);
    let divisor = (secant_squared * sinh).fma(sinh, 1.0);
    let near = Complex(secant_squared * sinh.fma(sinh, 1.0).sqrt() * sinh / divisor, tangent / divisor);
    let far = Complex(x.sign(), product((-2.0 * x.abs()).exp(), 4.0 * tangent / secant_squared));
    near.unless(x.abs().gt(1.0 - x.epsilon().ln() / 2.0) & (y.finite() | x.infinite()), far)
}

/// For `asin z = u + iv`: a multiple of `cos u` that is to `Re z` as `cos u` is to `sin u`, and `v`.
fn arcsine_parts(z: Complex) -> (Term, Term) {
    let (x, y) = (z.0.abs(), z.1.abs());
    let (Complex(a, b), Complex(c, d)) = (sqrt(Complex(1.0 - x, y)), sqrt(Complex(1.0 + x, y)));
    let huge = is_huge(x.max(y));
    let imaginary = real::asinh(a.fma(d, b * c)).unless(huge, log_length(x, y, None) + LN_2);
    (a.fma(c, b * d).unless(huge, y), imaginary.times_sign_of(z.1))
}

fn asin(z: Complex) -> Complex {
    let (cosine, imaginary) = arcsine_parts(z);
    Complex(z.0.atan2(cosine), imaginary)
}

fn acos(z: Complex) -> Complex {
    let (sine, imaginary) = arcsine_parts(z);
    Complex(sine.atan2(z.0), -imaginary)
}

fn acosh(z: Complex) -> Complex {
    let (sine, imaginary) = arcsine_parts(z);
    Complex(imaginary.abs(), sine.atan2(z.0).times_sign_of(z.1))
}

fn atanh(z: Complex) -> Complex {
    let (x, y) = (z.0.abs(), z.1.abs());
    let rest = 1.0 - x;
    let real = 0.25 * (4.0 * x / rest.fma(rest, y * y)).log1p();
    // At the pole, the square of `y` may underflow.
    let real = real.unless(x.eq(1.0) & y.lt(y.epsilon()), 0.5 * (LN_2 - y.log()));
    let near = Complex(real, 0.5 * (y + y).atan2(rest.fma(1.0 + x, -y * y)));
    let half = hypot(0.5 * x, 0.5 * y);
    let far = Complex((0.25 * x / half / half).unless(z.infinite(), 0.0), y.constant(FRAC_PI_2));
    let Complex(real, imaginary) = near.unless(is_huge(x.max(y)), far);
    Complex(real.times_sign_of(z.0), imaginary.times_sign_of(z.1))
}
