//! The grammar of a selector, by recursive descent. It refuses what no message could make sense of,
//! such as the sum of two strings.

use std::collections::BTreeSet;

use super::expression::Expression;
use super::like::Pattern;
use super::operand::{Arithmetic, Operand};
use super::token::{self, Keyword, Token};
use super::variables::Variables;
use super::{Flaw, MAX_NESTING, MAX_PATTERNS, Problem};

type Parsed = Result<Expression, Flaw>;

pub fn parse(text: &str) -> Result<(Expression, Variables), Flaw> {
    let (at, token, end) = token::next(text, 0)?;
    let variables = Variables::default();
    let mut parser = Parser { text, token, at, end, depth: 0, patterns: 0, variables };
    if parser.token == Token::End {
        return Ok((Expression::Literal(Operand::Boolean(true)), parser.variables));
    }
    let condition = parser.disjunction()?;
    parser.expect(&Token::End, "an operator, or the end")?;
    Ok((Type::Condition.require(condition, at)?, parser.variables))
}

/// What an expression yields. That of a variable depends on the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Type {
    Condition,
    Number,
    Text,
}

impl Type {
    /// Passes on `expression`, which begins at byte `at`, if it can be of this type.
    fn require(self, expression: Expression, at: usize) -> Parsed {
        let found = match expression {
            Expression::Variable(_) | Expression::Literal(Operand::Null) => self,
            Expression::Literal(Operand::Number(_)) | Expression::Arithmetic(..) => Self::Number,
            Expression::Literal(Operand::Text(_)) => Self::Text,
            _ => Self::Condition,
        };
        let name = match self {
            Self::Condition => "a condition",
            Self::Number => "a number",
            Self::Text => "a string",
        };
        if found == self { Ok(expression) } else { Err(Problem::Expected(name).at(at)) }
    }
}

struct Parser<'t> {
    text: &'t str,
    /// The next token, and its bytes.
    token: Token,
    at: usize,
    end: usize,
    depth: usize,
    patterns: usize,
    variables: Variables,
}

impl Parser<'_> {
    fn advance(&mut self) -> Result<Token, Flaw> {
        let token;
        (self.at, token, self.end) = token::next(self.text, self.end)?;
        Ok(std::mem::replace(&mut self.token, token))
    }

    fn accept(&mut self, token: &Token) -> Result<bool, Flaw> {
        if self.token == *token { self.advance().map(|_| true) } else { Ok(false) }
    }

    fn keyword(&mut self, keyword: Keyword) -> Result<bool, Flaw> {
        self.accept(&Token::Keyword(keyword))
    }

    fn expect(&mut self, token: &Token, name: &'static str) -> Result<(), Flaw> {
        if self.accept(token)? { Ok(()) } else { Err(Problem::Expected(name).at(self.at)) }
    }

    fn string(&mut self) -> Result<String, Flaw> {
        let at = self.at;
        match self.advance()? {
            Token::Text(text) => Ok(text),
            _ => Err(Problem::Expected("a string in single quotes").at(at)),
        }
    }

    fn typed(&mut self, wanted: Type, rule: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        let at = self.at;
        wanted.require(rule(self)?, at)
    }

    fn nested(&mut self, rule: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_NESTING {
            return Err(Problem::TooDeep.at(self.at));
        }
        self.depth += 1;
        let parsed = rule(self);
        self.depth -= 1;
        parsed
    }

    fn disjunction(&mut self) -> Parsed {
        self.joined(Keyword::Or, Self::conjunction, Expression::Any)
    }

    fn conjunction(&mut self) -> Parsed {
        self.joined(Keyword::And, Self::negation, Expression::All)
    }

    fn joined(
        &mut self,
        by: Keyword,
        rule: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let (at, first) = (self.at, rule(self)?);
        if self.token != Token::Keyword(by) {
            return Ok(first);
        }
        let mut each = vec![Type::Condition.require(first, at)?];
        while self.keyword(by)? {
            each.push(self.typed(Type::Condition, rule)?);
        }
        Ok(join(each))
    }

    fn negation(&mut self) -> Parsed {
        if !self.keyword(Keyword::Not)? {
            return self.predicate();
        }
        let condition = self.typed(Type::Condition, |parser| parser.nested(Self::negation))?;
        Ok(negated_if(true, condition))
    }

    fn predicate(&mut self) -> Parsed {
        let (at, left) = (self.at, self.sum()?);
        if let Token::Compare(comparison) = self.token {
            self.advance()?;
            let sides = if comparison.is_ordering() {
                [Type::Number.require(left, at)?, self.typed(Type::Number, Self::sum)?]
            } else {
                [left, self.sum()?]
            };
            return Ok(Expression::Compare(comparison, sides.into()));
        }
        if self.keyword(Keyword::Is)? {
            let not = self.keyword(Keyword::Not)?;
            self.expect(&Token::Keyword(Keyword::Null), "NULL")?;
            return Ok(negated_if(not, Expression::IsNull(left.into())));
        }
        let not = self.keyword(Keyword::Not)?;
        if self.keyword(Keyword::Between)? {
            self.between(Type::Number.require(left, at)?, not)
        } else if self.keyword(Keyword::In)? {
            Ok(negated_if(not, self.among(Type::Text.require(left, at)?)?))
        } else if self.keyword(Keyword::Like)? {
            Ok(negated_if(not, self.like(Type::Text.require(left, at)?)?))
        } else if not {
            Err(Problem::Expected("BETWEEN, IN or LIKE").at(self.at))
        } else {
            Ok(left)
        }
    }

    fn between(&mut self, value: Expression, not: bool) -> Parsed {
        let low = self.typed(Type::Number, Self::sum)?;
        self.expect(&Token::Keyword(Keyword::And), "AND")?;
        let parts = Box::new([value, low, self.typed(Type::Number, Self::sum)?]);
        Ok(if not { Expression::NotBetween(parts) } else { Expression::Between(parts) })
    }

    fn among(&mut self, subject: Expression) -> Parsed {
        self.expect(&Token::Open, "`(`")?;
        let mut set = BTreeSet::from([self.string()?]);
        while self.accept(&Token::Comma)? {
            set.insert(self.string()?);
        }
        self.expect(&Token::Close, "`,` or `)`")?;
        Ok(Expression::In(subject.into(), set))
    }

    fn like(&mut self, subject: Expression) -> Parsed {
        let (at, pattern) = (self.at, self.string()?);
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS {
            return Err(Problem::TooManyPatterns.at(at));
        }
        let mut escape = None;
        if self.keyword(Keyword::Escape)? {
            let not_one = Problem::Expected("a string of one character").at(self.at);
            escape = Some(self.string()?.parse().map_err(|_| not_one)?);
        }
        let pattern = Pattern::new(&pattern, escape).map_err(|problem| problem.at(at))?;
        Ok(Expression::Like(subject.into(), pattern.into()))
    }

    fn sum(&mut self) -> Parsed {
        self.chain([Arithmetic::Add, Arithmetic::Subtract], Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.chain([Arithmetic::Multiply, Arithmetic::Divide], Self::factor)
    }

    fn chain(&mut self, operators: [Arithmetic; 2], rule: fn(&mut Self) -> Parsed) -> Parsed {
        let (at, first) = (self.at, rule(self)?);
        let mut rest = Vec::new();
        while let Token::Operate(operator) = self.token
            && operators.contains(&operator)
        {
            self.advance()?;
            rest.push((operator, self.typed(Type::Number, rule)?));
        }
        if rest.is_empty() {
            return Ok(first);
        }
        Ok(Expression::Arithmetic(Type::Number.require(first, at)?.into(), rest))
    }

    fn factor(&mut self) -> Parsed {
        let at = self.at;
        Ok(match self.advance()? {
            Token::Operate(sign @ (Arithmetic::Add | Arithmetic::Subtract)) => {
                let number = self.typed(Type::Number, |parser| parser.nested(Self::factor))?;
                let unit = Operand::exact(if sign == Arithmetic::Add { 1 } else { -1 });
                let signed = (Arithmetic::Multiply, Expression::Literal(unit));
                Expression::Arithmetic(number.into(), vec![signed])
            }
            Token::Open => {
                let inner = self.nested(Self::disjunction)?;
                self.expect(&Token::Close, "an operator, or `)`")?;
                inner
            }
            Token::Name(name) => {
                Expression::Variable(self.variables.declare(name).map_err(|why| why.at(at))?)
            }
            Token::Text(text) => Expression::Literal(Operand::text(text)),
            Token::Number(number) => Expression::Literal(Operand::Number(number)),
            Token::Keyword(Keyword::True) => Expression::Literal(Operand::Boolean(true)),
            Token::Keyword(Keyword::False) => Expression::Literal(Operand::Boolean(false)),
            Token::Keyword(Keyword::Null) => Expression::Literal(Operand::Null),
            _ => return Err(Problem::Expected("a name, a literal or `(`").at(at)),
        })
    }
}

fn negated_if(not: bool, condition: Expression) -> Expression {
    if not { Expression::Not(condition.into()) } else { condition }
}
