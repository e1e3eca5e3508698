//! Arithmetic on counts, which carries their bounds along.

/// A number, and the least and the most that the truth can be. An open end is infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The best guess.
    pub value: f64,
    /// The lower bound.
    pub low: f64,
    /// The upper bound.
    pub high: f64,
}

impl Estimate {
    /// With both bounds at `value`.
    pub fn exactly(value: f64) -> Self {
        Self {
            value,
            low: value,
            high: value,
        }
    }

    /// Each of the four operations has its extremes at the operands' ends.
    fn combine(self, other: Self, operation: fn(f64, f64) -> f64) -> Self {
        let ends = [self.low, self.high].map(|a| [other.low, other.high].map(|b| operation(a, b)));
        let pick = |pick| ends.as_flattened().iter().copied().fold(f64::NAN, pick);
        Self {
            value: operation(self.value, other.value),
            low: pick(f64::min as fn(f64, f64) -> f64),
            high: pick(f64::max),
        }
    }
}

/// Names, numbers and `+ - * /` in postfix order, separated by spaces. A divisor is never negative.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Formula(pub String);

fn operation(word: &str) -> Option<fn(f64, f64) -> f64> {
    match word {
        "+" => Some(|a, b| a + b),
        "-" => Some(|a, b| a - b),
        "*" => Some(|a, b| a * b),
        "/" => Some(|a, b| a / b),
        _ => None,
    }
}

impl Formula {
    /// The names in it, some perhaps more than once.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        (self.0.split_whitespace()).filter(|word| word.starts_with(char::is_alphabetic))
    }

    /// `None` if a name has no value, or if the result is not a finite number.
    pub fn evaluate(&self, value_of: impl Fn(&str) -> Option<Estimate>) -> Option<Estimate> {
        let mut stack = Vec::<Estimate>::new();
        for word in self.0.split_whitespace() {
            let result = match operation(word) {
                Some(operation) => {
                    let right = stack.pop()?;
                    stack.pop()?.combine(right, operation)
                }
                None if word.starts_with(char::is_alphabetic) => value_of(word)?,
                None => Estimate::exactly(word.parse().ok()?),
            };
            stack.push(result);
        }
        (stack.pop()).filter(|result| stack.is_empty() && result.value.is_finite())
    }
}

#[test]
fn bounds_are_carried_through_each_operation() {
    let evaluate = |text: &str| {
        let result = Formula(text.into()).evaluate(|name| {
            let [low, value, high] = match name {
                "a" => [90.0, 100.0, 120.0],
                "b" => [40.0, 50.0, 60.0],
                "open" => [0.0, 10.0, f64::INFINITY],
                _ => return None,
            };
            Some(Estimate { value, low, high })
        });
        result.map(|own| [own.low, own.value, own.high])
    };
    assert_eq!(evaluate("a b /"), Some([1.5, 2.0, 3.0]));
    assert_eq!(evaluate("a b - 2 * 1 +"), Some([61.0, 101.0, 161.0]));
    assert_eq!(evaluate("a open /"), Some([0.0, 10.0, f64::INFINITY]));
    for text in ["a 0 /", "a c +", "a +", "a b"] {
        assert_eq!(evaluate(text), None, "{text}");
    }
}
